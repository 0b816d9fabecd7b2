"""A new spec from what MuJoCo has compiled of a file.

The file's units, default classes, options, keyframes, servos and scenery do not carry over.
"""

from collections.abc import Iterable

import mujoco

from mjx_insert.robot.locking import GRIPPER_OF_JOINT

Bodies = dict[int, mujoco.MjsBody]
"""Those of a new spec, by their index in the compiled model."""


def rebuild(
    model: mujoco.MjModel, indices: Iterable[int], joint_names: Iterable[str]
) -> tuple[mujoco.MjSpec, Bodies]:
    """A spec in radians with these bodies' inertias, all joints, and a plain motor on each."""
    spec, bodies = mujoco.MjSpec(), Bodies()
    spec.compiler.degree = False
    for body in map(model.body, indices):
        frame = {key: getattr(body, key) for key in ("pos", "quat", "ipos", "iquat", "inertia")}
        parent = bodies.get(body.parentid[0], spec.worldbody)
        bodies[body.id] = parent.add_body(mass=body.mass[0], explicitinertial=True, **frame)
    for joint, name in zip(map(model.joint, range(model.njnt)), joint_names, strict=True):
        bodies[model.jnt_bodyid[joint.id]].add_joint(
            name=name,
            type=mujoco.mjtJoint(joint.type[0]),
            pos=joint.pos,
            axis=joint.axis,
            ref=joint.qpos0[0],
            range=joint.range * joint.limited,
            armature=joint.armature[0],
            stiffness=joint.stiffness[0],
            springref=joint.qpos_spring[0],
        )
        # MJX and C MuJoCo disagree on a position servo once it saturates, and agree on a motor.
        spec.add_actuator(target=name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
    if mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_NUMERIC, GRIPPER_OF_JOINT) >= 0:
        entries = model.numeric(GRIPPER_OF_JOINT).data
        spec.add_numeric(name=GRIPPER_OF_JOINT, data=entries, size=len(entries))
    return spec, bodies
