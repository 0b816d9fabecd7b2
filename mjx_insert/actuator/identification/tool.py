"""Identification of a tool that the robot's file lacks, from the torques that carry it.

If its weight were learned as friction, it would be wrong in every pose that the logs lack.
"""

import logging

import mujoco
import numpy as np
from scipy.optimize import minimize

from mjx_insert.actuator.dataset import FrameSpec, MeasuredSegment, measure_segments
from mjx_insert.actuator.identification.least_squares import (
    RegressionData,
    errors_by_sign,
    regression_data,
)
from mjx_insert.actuator.robots import with_point_mass
from mjx_insert.actuator.segments import Segment

_MIN_JOINTS = 4  # with fewer joints, a mass cannot be told from the joints' gains
_MAX_SEGMENTS = 4
_MAX_FRAMES = 6000
# A tool is added if it lowers the geometric mean of the joints' squared errors to this fraction.
_MAX_ERROR_RATIO = 0.95
_PROBE_OFFSETS = np.array([-1.0, 0.0, 1.0])  # m. A point mass's torque is quadratic in its offset.

_logger = logging.getLogger(__name__)


def with_identified_tool(parts: list[MeasuredSegment], spec: FrameSpec) -> str:
    """Return the arm's MJCF with the point mass on its flange's axis that fits the efforts best.

    The MJCF is unchanged if no such mass lowers the error clearly.
    """
    arm = mujoco.MjModel.from_xml_string(spec.robot)
    segments = _most_moving(parts)
    if arm.nv < _MIN_JOINTS or not segments:
        return spec.robot
    segments = [segment.cut(0, _MAX_FRAMES // len(segments)) for segment in segments]

    def data_for(robot: str) -> RegressionData:
        return regression_data(measure_segments(segments, spec._replace(robot=robot)), spec.step)

    bare = data_for(spec.robot)
    probes = [data_for(with_point_mass(spec.robot, 1.0, [0, 0, z])) for z in _PROBE_OFFSETS]
    added_by_one_kg = np.array([probe.regressors - bare.regressors for probe in probes])
    polynomial = np.tensordot(np.linalg.inv(np.vander(_PROBE_OFFSETS)), added_by_one_kg, 1)

    def log_error(tool: np.ndarray) -> float:
        mass, offset = tool
        added = mass * np.tensordot(offset ** np.arange(2, -1, -1), polynomial, 1)
        errors = errors_by_sign(bare._replace(regressors=bare.regressors + added)).min(1)
        return float(np.log(errors + 1e-12).mean())

    arm_length = np.linalg.norm(arm.body_pos, axis=1).sum()
    largest = np.array([arm.body_mass.sum() / 2, arm_length / 2])
    no_tool = np.zeros(2)
    bounds = np.c_[no_tool, largest]
    best = minimize(log_error, largest / 8, method="Nelder-Mead", bounds=bounds, tol=2e-3)
    if best.fun > log_error(no_tool) + np.log(_MAX_ERROR_RATIO):
        return spec.robot
    _logger.info("The logs show a tool of %.2f kg, %.2f m from the flange. It is added.", *best.x)
    mass, offset = best.x.round(3)
    return with_point_mass(spec.robot, mass, [0, 0, offset])


def _most_moving(parts: list[MeasuredSegment]) -> list[Segment]:
    """Return the segments that move most, since a joint at rest hides its load in friction."""
    travels = np.array([abs(part.channels["velocity"]).sum() for part in parts])
    longest = np.argsort(-travels)[:_MAX_SEGMENTS]
    return [parts[index].segment for index in longest if travels[index] > 0.1 * travels.max()]
