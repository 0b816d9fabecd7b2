"""The metadata, limits and embedded checksum ("seal") that the C and ONNX exports share."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Literal, NamedTuple

from mjx_insert.controller.runtime import Controller
from mjx_insert.storage.formats import Evaluation
from mjx_insert.storage.versions import EXPORT_FORMAT, TRAY_EXPORT_FORMAT

MAX_OUTPUT = 1e30
"""The magnitude at or above which a network's output is rejected as an overflow."""

_SEAL_LABEL = "mjx-insert export sha256:"
BLANK_SEAL = _SEAL_LABEL + "0" * 64
"""The placeholder for a file's own checksum, which shows whether an export has been edited."""


class ExportVerdict(NamedTuple):
    """The run's verdict, as an export records it."""

    word: Literal["passed", "failed", "unscored"]
    text: str
    """A sentence with the number of episodes, the mean error and each failed tolerance."""


class Provenance(NamedTuple):
    """The identity of the exported run, which the files of one export record."""

    name: str
    """The name of the run's folder."""
    verdict: ExportVerdict
    export_id: str
    """A hexadecimal number that differs between exports of other weights, cells or verdicts."""


def provenance_of(
    name: str, digests: Mapping[str, str], evaluation: Evaluation | None
) -> Provenance:
    """Describe the run with this name, these digests of its files, and this evaluation, if any."""
    verdict = _verdict_of(evaluation)
    identity = json.dumps([name, digests, verdict], sort_keys=True)
    # 60 bits fit a signed 64-bit integer in any language.
    return Provenance(name, verdict, "0x" + hashlib.sha256(identity.encode()).hexdigest()[:15])


def _verdict_of(evaluation: Evaluation | None) -> ExportVerdict:
    if evaluation is None:
        return ExportVerdict("unscored", "The run was not scored.")
    error = evaluation.error_mm.mean
    scored = f"on {evaluation.episodes:,} simulated episodes, with a mean error of {error:.3g} mm"
    if evaluation.failures:
        return ExportVerdict("failed", f"Failed {scored}: {'; '.join(evaluation.failures)}.")
    return ExportVerdict("passed", f"Passed {scored}.")


def timing(controller: Controller) -> dict[str, float]:
    """Return the times in seconds and the delay in steps, as the header and the model name them."""
    return {
        "control_step": controller.control_step,
        "delay_steps": controller.delay_steps,
        "duration": controller.duration,
        "release_time": controller.release_time,
        "grip_time": controller.grip_time,
        "cycle_time": controller.cycle_time,
    }


def export_format(controller: Controller) -> int:
    """Return the version of the interface that the controller's exports have."""
    return TRAY_EXPORT_FORMAT if controller.config.pick else EXPORT_FORMAT


def seal(content: bytes) -> bytes:
    """Replace the first `BLANK_SEAL` in a file's content with the SHA-256 of that content.

    The length stays the same, so a protobuf stays valid.
    """
    filled = _SEAL_LABEL + hashlib.sha256(content).hexdigest()
    return content.replace(BLANK_SEAL.encode(), filled.encode(), 1)


def is_sealed(content: bytes) -> bool:
    """Return whether the content has a valid checksum, and so is unchanged since `seal`."""
    pattern = f"{_SEAL_LABEL}[0-9a-f]{{64}}".encode()
    blank, replaced = re.subn(pattern, BLANK_SEAL.encode(), content, count=1)
    return replaced == 1 and seal(blank) == content
