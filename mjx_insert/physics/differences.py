"""Warnings for the features that MJX simulates differently from C MuJoCo."""

from mjx_insert.physics._mjx import mjx


def warn_of_differences(model: mjx.Model) -> None:
    """Warns, once for each cause, where this model will not move as it does in C MuJoCo."""
