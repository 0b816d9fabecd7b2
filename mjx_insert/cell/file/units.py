"""Validators for a cell file's numbers, which check a range and recognise a wrong unit."""

import math
from typing import Annotated

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
"""A finite number, which may be whole but may not be text or a Boolean."""

UNCONFIRMED = "unconfirmed"
"""The pydantic validation context in which small angles that may be radians are rejected too."""

_FULL_TURN = 6.3
"""A full turn in radians, as a user may have rounded it."""

_MISTAKEN_UNITS = {
    "mm": ("metres", 1000.0),
    "mm/s": ("m/s", 1000.0),
    "ms": ("seconds", 1000.0),
    "mm/s^2": ("m/s^2", 1000.0),
    "N m/rad": ("kN m/rad", 1000.0),
    "kg": ("grams", 0.001),
    "degrees/s": ("rad/s", math.degrees(1)),
}
"""The unit often used by mistake for each unit of a cell file, and the factor that corrects it."""


def within(low: float, high: float, unit: str = "", *, zero: bool = False) -> AfterValidator:
    """Return a validator for a number from `low` to `high`.

    Args:
        low: The lowest value that is allowed.
        high: The highest value that is allowed.
        unit: The unit of both. The message suggests a conversion if a value seems to be in another.
        zero: Whether exactly 0 is allowed too.
    """

    def check(value: float) -> float:
        if low <= value <= high or (zero and value == 0):
            return value
        allowed = f"{'0, or ' if zero else ''}from {low:.10g} to {high:.10g} {unit}".rstrip()
        if value < 0 <= low:
            raise ValueError(f"it cannot be negative. It must be {allowed}")
        wrong_unit, factor = _MISTAKEN_UNITS.get(unit, ("", math.nan))
        is_far_out = not low / 3 <= value <= high * 3
        if is_far_out and low <= value * factor <= high:
            raise ValueError(
                f"it must be {allowed}. If {value:g} is in {wrong_unit}, write {value * factor:g}"
            )
        raise ValueError(f"it must be {allowed}")

    return AfterValidator(check)


def equivalent_yaw_range(ends: tuple[float, float]) -> tuple[float, float]:
    """Return a range of yaws plus 180°, in degrees. Every bottle is symmetric under that shift."""
    low, high = ends
    return round(low + 180, 6), round(high + 180, 6)


def equivalent_rotation(angles: tuple[float, float, float]) -> tuple[float, float, float]:
    """Return roll, pitch and yaw in degrees with 180° more roll, which changes no obstacle."""
    roll, pitch, yaw = angles
    return round(roll + 180, 6), pitch, yaw


def _as_list(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _as_pair(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value, value]


def _validate_as_list(value: object, validate: ValidatorFunctionWrapHandler) -> object:
    """Validate a list, or validate a single number as a list of one and return it bare."""
    if isinstance(value, list | tuple):
        return validate(value)
    (number,) = validate([value])
    return number


def _check_order(ends: tuple[float, float]) -> tuple[float, float]:
    first, second = ends
    if first > second:
        raise ValueError("put the lowest value first")
    return ends


def _refuse_wrapped_range(ends: tuple[float, float]) -> tuple[float, float]:
    first, second = ends
    if first > second + 180:
        low = first - 360 if second > 0 else first
        high = low + (second - first) % 360
        raise ValueError(
            f"put the lowest value first. For a range that wraps, write [{low:g}, {high:g}]"
        )
    return ends


def _refuse_percent(fraction: float) -> float:
    if 1 <= fraction <= 100:
        raise ValueError(f"it is a fraction of 1. For {fraction:g}%, write {fraction / 100:g}")
    return fraction


def _refuse_percent_above_one(fraction: float) -> float:
    return fraction if fraction == 1 else _refuse_percent(fraction)


def _refuse_metres(position: tuple[float, ...]) -> tuple[float, ...]:
    if 0 < max(map(abs, position)) < 5:
        millimetres = ", ".join(f"{1000 * value:g}" for value in position)
        raise ValueError(f"it looks like metres. In millimetres, write [{millimetres}]")
    return position


def _refuse_pose_in_radians(angles: tuple[float, ...]) -> tuple[float, ...]:
    if 0 < max(map(abs, angles), default=0) <= math.tau:
        degrees = ", ".join(f"{math.degrees(angle):.0f}" for angle in angles)
        raise ValueError(f"it looks like radians. In degrees, write [{degrees}]")
    return angles


def _refuse_yaw_in_radians(ends: tuple[float, float], info: ValidationInfo) -> tuple[float, float]:
    low, high = ends
    if info.context == UNCONFIRMED and high - low <= _FULL_TURN:
        _refuse_small_angles(ends, equivalent_yaw_range(ends))
    return ends


def _refuse_rotation_in_radians(
    angles: tuple[float, float, float], info: ValidationInfo
) -> tuple[float, float, float]:
    # Nobody turns a fixture by a whole number of radians.
    if info.context == UNCONFIRMED and any(angle % 1 for angle in angles):
        _refuse_small_angles(angles, equivalent_rotation(angles))
    return angles


def _refuse_angle_in_radians(angle: float, info: ValidationInfo) -> float:
    if info.context == UNCONFIRMED and angle % 1 and abs(angle) <= _FULL_TURN:
        raise ValueError(
            f"it looks like radians. In degrees, write {math.degrees(angle):.0f}. If it is in "
            f"degrees already, confirm that by writing {angle + 180:.9g}, which means the same"
        )
    return angle


def _refuse_small_angles(angles: tuple[float, ...], equivalent: tuple[float, ...]) -> None:
    """Refuse angles that may be radians, and offer `equivalent` as the way to confirm degrees."""
    if 0 < max(map(abs, angles)) <= _FULL_TURN:
        degrees = ", ".join(f"{min(max(math.degrees(each), -360), 360):.0f}" for each in angles)
        confirmed = ", ".join(f"{each:.9g}" for each in equivalent)
        raise ValueError(
            f"it looks like radians. In degrees, write [{degrees}]. If it is in degrees already, "
            f"confirm that by writing [{confirmed}], which means the same"
        )


one_or_more = BeforeValidator(_as_list)
"""Validator that accepts a single number, and converts it to a list of one number."""

one_or_each = (WrapValidator(_validate_as_list), PlainSerializer(lambda value: value))
"""Validators that accept a list or a single number, and leave the latter a plain number."""

interval = (BeforeValidator(_as_pair), AfterValidator(_check_order))
"""Validators for the lower and the upper end of a range. A single number stands for both."""

not_wrapped = AfterValidator(_refuse_wrapped_range)
"""Validator that refuses a range of angles such as [350, 10], and says how to write it."""

not_percent = AfterValidator(_refuse_percent)
"""Validator that refuses a percentage in place of a fraction."""

not_percent_above_one = AfterValidator(_refuse_percent_above_one)
"""Validator that refuses a percentage in place of a fraction that may be exactly 1."""

not_metres = AfterValidator(_refuse_metres)
"""Validator that refuses a point within 5 mm of the origin, which is inside the robot's base."""

pose_not_radians = AfterValidator(_refuse_pose_in_radians)
"""Validator that rejects a pose in radians: all angles within ±2π, but not all zero.

Read as degrees, such a pose has the arm stretched out flat.
"""

yaw_not_radians = AfterValidator(_refuse_yaw_in_radians)
"""Validator that rejects, in the `UNCONFIRMED` context, yaws small enough to be radians."""

angle_not_radians = AfterValidator(_refuse_angle_in_radians)
"""Validator that rejects, in the `UNCONFIRMED` context, a small yaw that is not whole."""

rotation_not_radians = AfterValidator(_refuse_rotation_in_radians)
"""Validator that rejects, in the `UNCONFIRMED` context, small angles that are not all whole."""
