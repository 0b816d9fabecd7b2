"""The tables of a cell file that say how a controller is trained and judged.

Every key here has a default. The tables of the equipment are in `tables`.
"""

from typing import Annotated, Literal, Self

from pydantic import StrictBool, StrictInt, field_validator, model_validator

from mjx_insert.cell.file.tables import CellTable
from mjx_insert.cell.file.units import (
    Number,
    interval,
    not_percent,
    not_percent_above_one,
    one_or_more,
    within,
)

MAX_DELAY_STEPS = 20
"""Longest delay that `imperfections.delay_steps` may give, in control steps."""

# The publication gives no batch, learning rate or weights. The learning rate and the goals' weights
# here were the best in a sweep of five.
PUBLISHED_RECIPE: dict[str, dict[str, object]] = {
    "training": {
        "updates": 100_000,
        "batch": 16,
        "learning_rate": 0.003,
        "hidden_units": (256,),
        "inputs": "raw",
    },
    "loss": {
        "goal_position": 10.0,
        "goal_tilt": 100.0,
        "smoothness": 0.001,
        "goal_velocity": 0.0,
        "start_state": 0.0,
        "landing_speed": 0.0,
        "contact_force": 0.0,
    },
}
"""The defaults of `training.recipe = "published"`, by table. They replace the usual ones."""

Delay = Annotated[Number, within(0.1, 200, "ms", zero=True)]
LayerWidth = Annotated[StrictInt, within(1, 2048)]
Weight = Annotated[Number, within(0, 1e6)]


class ImperfectionsTable(CellTable):
    """The table `[imperfections]`: how a real line differs from its model.

    Each is drawn anew for each episode, and is hidden from the controller.
    """

    torque_gain: Annotated[Number, not_percent, within(0, 0.9)] = 0.0
    """Largest error of each joint's torque, as a fraction of that torque."""
    joint_friction: Annotated[Number, not_percent, within(0, 0.5)] = 0.0
    """Largest Coulomb friction of each joint, as a fraction of its torque limit."""
    payload_kg: Annotated[Number, within(0, 5, "kg")] = 0.0
    """Largest uncompensated error of the bottle's mass, in kg."""
    delay_steps: Annotated[StrictInt, within(0, MAX_DELAY_STEPS)] = 0
    """Exact number of control steps after which a command acts. Give this key or `delay_ms`."""
    joint_speed_noise_deg_s: Annotated[Number, within(0, 30, "degrees/s")] = 0.0
    """Standard deviation of each joint's measured speed in each step, in degrees/s."""
    target_noise_mm: Annotated[Number, within(0.005, 20, "mm", zero=True)] = 0.0
    """Standard deviation of each axis of the seat's measured position in each image, in mm."""
    target_speed_noise_mm_s: Annotated[Number, within(0.05, 200, "mm/s", zero=True)] = 0.0
    """Standard deviation of each axis of the seat's measured velocity in each step, in mm/s."""
    target_offset_mm: Annotated[Number, within(0.01, 50, "mm", zero=True)] = 0.0
    """Largest horizontal bias of the seat's measured position, in mm."""
    armature: Annotated[Number, not_percent, within(0, 0.9)] = 0.0
    """Largest error of each rotor's inertia, as a fraction of that inertia."""
    stiffness: Annotated[Number, not_percent, within(0, 0.9)] = 0.0
    """Largest error of each gear's stiffness, as a fraction of that stiffness."""
    delay_ms: Annotated[tuple[Delay, Delay], *interval] | None = None
    """Range of the time from reading the state until the command acts, in ms."""
    target_yaw_noise_deg: Annotated[Number, within(0, 10, "degrees")] = 0.0
    """Standard deviation of the socket's measured yaw in each image, in degrees."""
    grasp_offset_mm: Annotated[Number, within(0.01, 20, "mm", zero=True)] = 0.0
    """Largest offset of the bottle from the flange's axis, which no sensor sees, in mm."""

    @model_validator(mode="after")
    def _check_one_delay(self) -> Self:
        if self.delay_ms and self.delay_steps:
            raise ValueError("give delay_ms or delay_steps, not both")
        return self


class TolerancesTable(CellTable):
    """The table `[tolerances]`: what a controller must achieve to pass."""

    error_mm: Annotated[Number, within(0.001, 100, "mm")] = 0.5
    """Largest mean distance of the bottle's base from the seat, in mm."""
    seated: Annotated[Number, within(0, 1)] = 1.0
    """Minimum fraction of episodes that must end seated, and in a cycle also retreat and return."""
    touch: StrictBool = False
    """Whether the bottle may touch the socket."""
    force_n: Annotated[Number, within(0, 1e6, "N")] | None = None
    """Limit on the 95th percentile of the episodes' peak contact force in N, or None for none."""
    yaw_deg: Annotated[Number, within(0.001, 45, "degrees")] = 0.5
    """Largest mean error of the bottle's yaw, in degrees."""


class TrainingTable(CellTable):
    """The table `[training]`: the network, the optimiser and the simulation that trains it."""

    recipe: Literal["default", "published"] = "default"
    """Defaults for `[training]` and `[loss]`: this package's, or the published method's."""
    seed: Annotated[StrictInt, within(0, 2**31 - 1)] = 0
    """Seed of the initial weights and of every training episode."""
    updates: Annotated[StrictInt, within(1, 1_000_000)] = 1000
    """Number of optimiser steps in one round."""
    batch: Annotated[StrictInt, within(1, 65_536)] = 32
    """Number of episodes in one update, over all devices."""
    learning_rate: Annotated[Number, within(1e-7, 1)] = 0.02
    """Peak of the learning-rate schedule."""
    hidden_units: Annotated[tuple[LayerWidth, ...], one_or_more] = (64, 64)
    """Width of each hidden layer of the network."""
    inputs: Literal["errors", "raw"] = "errors"
    """Observations of the network. "raw" is the state alone, without the errors and the memory."""
    scheme: Literal["leapfrog", "mujoco"] = "leapfrog"
    """Integrator of the physics in training. "mujoco" is MuJoCo's Euler step."""
    state_noise_deg_s: Annotated[Number, within(0, 30, "degrees/s")] = 0.05
    """Standard deviation of training's noise on each joint's speed per 10 ms, in degrees/s."""
    contact: StrictBool | None = None
    """Whether training simulates contact between the bottle and the socket.

    By default it does if the bottle is round and `tolerances.touch` is true.
    """
    command_noise: Annotated[Number, not_percent, within(0, 0.5)] = 0.025
    """Noise on the past torques that a delayed controller remembers, as a fraction of the limit."""
    speed_share: Annotated[Number, not_percent_above_one, within(0.1, 1)] = 0.92
    """Fraction of each speed limit above which the loss penalises a joint's or the tool's speed."""
    extra_rounds: Annotated[StrictInt, within(0, 20)] | None = None
    """Largest number of extra training rounds to add while the controller fails the tolerances.

    The default is 3, or 0 if `updates` is set.
    """

    @field_validator("hidden_units")
    @classmethod
    def _check_depth(cls, widths: tuple[int, ...]) -> tuple[int, ...]:
        if not 1 <= len(widths) <= 8:
            raise ValueError("give the widths of 1 to 8 layers, such as [64, 64]")
        return widths


class LossTable(CellTable):
    """The table `[loss]`: the weight of each built-in loss term, per unit of that term."""

    goal_position: Weight = 1.0
    """Weight of the distance from the seat at the end of the insertion, per mm."""
    goal_tilt: Weight = 3.5
    """Weight of the bottle's tilt at the end of the insertion, per degree."""
    goal_velocity: Weight = 0.02
    """Weight of the speed relative to the socket at the end of the insertion, per mm/s."""
    start_state: Weight = 0.1
    """Weight of the squared first torques, as fractions of their limits."""
    smoothness: Weight = 0.1
    """Weight of the squared changes of torque as fractions of the limits, and of joint speed."""
    socket: Weight = 1.0
    """Weight of the penetration of the keep-out region around the socket, per mm."""
    belt: Weight = 1.0
    """Weight of the penetration of the belt and its margin, per mm."""
    self_collision: Weight = 1.0
    """Weight of the overlap of the arm's capsules and their margin, per mm."""
    obstacle: Weight = 1.0
    """Weight of the penetration of the obstacles and their margin, per mm."""
    contact_force: Weight = 0.01
    """Weight of the peak contact force on the bottle, per N."""
    landing_speed: Weight = 0.005
    """Weight of the excess speed of a descent with contact, per mm/s and per mm of descent."""
    joint_range: Weight = 0.2
    """Weight of a joint's entry into the last 2° of its range, per degree."""
    joint_speed: Weight = 0.2
    """Weight of a joint's speed above `training.speed_share` of its limit, per degree/s."""
    goal_yaw: Weight = 2.0
    """Weight of the yaw error at the end of the insertion, per degree."""
    ride: Weight = 0.5
    """Weight of the mean of the weighted goal terms while a cycle's gripper opens."""
    retreat: Weight = 0.3
    """Weight of the penetration of the keep-out region around the released bottle, per mm."""
    home: Weight = 1.0
    """Weight of a cycle's final distance from home and speed, in units of their tolerances."""
    tool_speed: Weight = 0.02
    """Weight of the tool's speed above `training.speed_share` of its limit, per mm/s."""
    torque: Weight = 0.1
    """Weight of a servo's torque above 90% of its limit, per percentage point."""
    neighbour: Weight = 1.0
    """Weight of the tool's penetration of the lane of the neighbouring sockets, per mm."""
    tray: Weight = 1.0
    """Weight of the held bottle's penetration of the tray and the bottles in it, per mm."""
    grip: Weight = 0.5
    """Weight of the mean of the weighted pose errors while the gripper closes at the next slot."""
    power: Weight = 0.002
    """Weight of a built-in arm's power above 90% of UR's default limit, per W, with a tray."""
