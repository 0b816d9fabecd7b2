"""The parts of a controller that come from its cell and are not learned."""

from typing import Any, NamedTuple

from jaxtyping import Float

from mjx_insert.geometry.kinematics import Chain


class MemoryConfig(NamedTuple):
    """The settings of a controller's memory."""

    window: Float[Any, ""]
    """Over how many steps the measurements of the seat are averaged."""
    inertia: Float[Any, "joints joints"]
    """The torque that changes the joints' speeds by 1 rad/s in one control step."""
    command_gain: Float[Any, " remembered"]
    """Scales `Memory.commands` for the network."""


class PolicyConfig(NamedTuple):
    """The arm's kinematics, and the scaling of the network's inputs and outputs."""

    chain: Chain
    duration: Float[Any, ""]
    """Seconds from the start of an episode to the seated bottle."""
    center: Float[Any, " signals"]
    gain: Float[Any, " signals"]
    """With `center`, brings each signal to about the range -1 to 1."""
    fine_gain: Float[Any, " errors"]
    """The high gain through which the network sees each error a second time."""
    output_gain: Float[Any, " joints"]
    """Below 1 for a joint so light that its full torque would accelerate it too sharply."""
    torque_limit: Float[Any, " joints"]
    memory: MemoryConfig | None = None
    """None for an ideal cell, in which one observation gives the whole state."""

    @property
    def recall(self) -> MemoryConfig | None:
        """The name of `memory` in release 0.1."""
        return self.memory
