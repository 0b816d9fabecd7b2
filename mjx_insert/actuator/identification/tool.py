"""Finds a tool that the robot's file does not have, from the torques that carrying it takes."""

import logging

import mujoco
import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize

from mjx_insert.actuator.dataset import measure
from mjx_insert.actuator.identification import least_squares
from mjx_insert.actuator.segments import Segment

FRAMES = 6000  # that the search looks at
WORTHWHILE = 0.95  # the geometric mean of the joints' squared errors, with the tool over without
_OFFSETS = np.array([-1.0, 0.0, 1.0])  # m: a point mass's torques are quadratic in its offset

_logger = logging.getLogger(__name__)


def with_tool(robot: str, segments: list[Segment], step: float) -> str:
    """The robot with the point mass on its flange's axis that explains the efforts best, if any.

    Learned as friction, its weight would be wrong in every pose that the logs lack.
    """
    arm = mujoco.MjModel.from_xml_string(robot)
    if arm.nv < 4:  # too few joints to tell a mass from their gains
        return robot

    def evidence(xml: str) -> least_squares.Evidence:
        starts = [each.cut(0, FRAMES // len(segments)) for each in segments]
        parts = measure(starts, xml, step, "effort", ["effort"])
        return least_squares.pool(
            [least_squares.gather(x.segment, x.rigid, x.signal, step) for x in parts]
        )

    bare = evidence(robot)
    added = np.array(
        [evidence(with_mass(robot, 1.0, [0, 0, each])).terms - bare.terms for each in _OFFSETS]
    )
    powers = np.tensordot(np.linalg.inv(np.vander(_OFFSETS)), added, 1)

    def misfit(tool: np.ndarray) -> float:
        terms = bare.terms + tool[0] * np.tensordot(tool[1] ** np.arange(2, -1, -1), powers, 1)
        errors = least_squares.misfits(bare._replace(terms=terms)).min(1)
        return float(np.log(errors + 1e-12).mean())

    most = np.array([arm.body_mass.sum() / 2, np.linalg.norm(arm.body_pos, axis=1).sum() / 2])
    found = minimize(misfit, most / 8, method="Nelder-Mead", bounds=np.c_[0 * most, most], tol=2e-3)
    if found.fun > misfit(0 * most) + np.log(WORTHWHILE):
        return robot
    _logger.info("The logs show a tool of %.2f kg, %.2f m from the flange. It is added.", *found.x)
    mass, offset = found.x.round(3)
    return with_mass(robot, mass, [0, 0, offset])


def with_mass(robot: str, mass: float, center: ArrayLike) -> str:
    """The robot with a point mass in kg, at a place in the flange's frame, in m."""
    spec = mujoco.MjSpec.from_string(robot)
    flange = spec.site("flange")
    place = {"pos": flange.pos, "quat": flange.quat, "ipos": center}
    flange.parent.add_body(mass=mass, inertia=[1e-9] * 3, explicitinertial=True, **place)
    spec.compile()
    return spec.to_xml()
