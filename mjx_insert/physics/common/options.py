"""What a model switches on, as far as that can be told while it is traced."""

import mujoco

from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.common.flags import may_be_nonzero


def enabled(model: mjx.Model, *flags: str) -> bool:
    """Whether none of MuJoCo's disable flags of these names is set."""
    bits = (int(getattr(mujoco.mjtDisableBit, f"mjDSBL_{name.upper()}")) for name in flags)
    return not model.opt.disableflags & sum(bits)


def has_passive_forces(model: mjx.Model) -> bool:
    """MuJoCo drops them all, gravity compensation too, once springs and dampers are disabled."""
    return enabled(model, "spring") or enabled(model, "damper")


def has_fluid(model: mjx.Model) -> bool:
    """Whether a medium may resist motion."""
    return may_be_nonzero(model.opt.density, model.opt.viscosity) and has_passive_forces(model)
