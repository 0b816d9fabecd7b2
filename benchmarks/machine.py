"""The hardware and versions that a benchmark ran on."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path


def describe_machine() -> dict[str, str]:
    """Return the CPU's name and the main versions, to print beside any timing."""
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    versions = {package: version(package) for package in ("numpy", "jax", "mujoco")}
    return {
        "cpu": model[1] if model else platform.processor() or platform.machine(),
        "cores": str(os.cpu_count()),
        "python": platform.python_version(),
    } | versions
