"""The models of the physics tests, and ways to run the same inputs here and in C MuJoCo.

Inputs are a dict from the name of a field, of the data or of the model, to its value.
"""

import copy
import functools
import operator

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from mjx_insert import (
    put_model,
    rollout,
    set_constants,
    step,
)
from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.mjx.collision import collide
from mjx_insert.physics.mjx.layout import run_widened

quick_jit = functools.partial(
    jax.jit,
    compiler_options={
        "xla_cpu_opt_preset": "CPU_OPT_PRESET_FAST_COMPILE",
        "xla_backend_optimization_level": 0,
        "xla_llvm_disable_expensive_passes": True,
    },
)
PENDULUM = """<mujoco><option timestep="0.01" {option}/><worldbody><body>
  <joint name="hinge" axis="0 1 0" {joint}/><geom size="0.05" pos="0 0 -0.5" mass="1"/>
  <site name="end" pos="0 0 -0.5"/>
</body></worldbody><actuator><motor joint="hinge"/></actuator></mujoco>"""
START = np.array([0.7]), np.array([0.2])
# A free body that lands, a ball joint, a joint limit, a mocap body and a filtered actuator.
MENAGERIE = """<mujoco><option timestep="0.005"/><worldbody>
  <body mocap="true" pos="0 0 0.02"><geom type="plane" size="1 1 1"/></body>
  <body pos="0 0 0.08"><freejoint/><geom size="0.05"/></body>
  <body pos="1 0 1"><joint type="ball"/>
    <geom size="0.05" pos="0.1 0 0" contype="0" conaffinity="0"/>
    <body pos="0.2 0 0"><joint name="slide" type="slide" range="-0.002 0.002"/>
      <geom size="0.05" contype="0" conaffinity="0"/></body></body>
</worldbody><actuator><general joint="slide" dyntype="filter" dynprm="0.02"/></actuator></mujoco>"""
ARM = """<mujoco><option timestep="0.01" tolerance="0" {option}/>
  <default><geom type="capsule" fromto="0 0 0 .1 0 -.3" size=".02" contype="0" conaffinity="0"/>
  </default><worldbody><body mocap="true"><body><joint name="a" axis="0 1 0"/><geom/>
    <body pos="0 0 -.3"><joint name="b" axis="1 1 0"/><geom/></body></body></body>
</worldbody></mujoco>"""
ARM_TENDON = """<tendon><fixed><joint joint="a" coef="1"/><joint joint="b" coef="2"/></fixed>
  </tendon>"""
SLIDER = """<mujoco><option {option}/><worldbody><body>
  <joint type="slide" range="0 1" frictionloss="1"/><geom size="0.1" mass="2"/>
</body></worldbody></mujoco>"""
BLOCK = """<mujoco model="{name}"><option {option}>{flags}</option>{extra}<worldbody>
  <geom name="table" size="1 1 1" {table}/><camera name="eye" resolution="2 2" {camera}/>
  <body pos="0 0 .05"><joint name="lift" type="slide" {joint}/><site name="pad"/>
    <geom name="part" size=".1 .1 .1" {part}/></body>
</worldbody></mujoco>"""
BOX = 'type="box"'
SLED = """<mujoco><compiler angle="radian"/><option timestep=".004" {option}>{flag}</option>
<worldbody><geom name="floor" type="plane" size="1 1 1" friction=".3"/><site name="top"/>
<body name="sled" pos="0 0 .045"><joint type="slide" axis="1 0 0"/><joint type="slide"/>
<joint name="pitch" axis="0 1 0" range="-.02 .02" damping=".01"/><site name="end"/>
<geom name="hull" type="{shape}" size=".05 .1" zaxis="1 0 .1" friction=".5"/></body></worldbody>
<actuator><position joint="pitch" kp="3" kv=".1"/></actuator>{more}</mujoco>"""
SLIDING = {"qvel": np.array([1, -0.1, 2])}
SHAPES = {
    "plane": 'size="1 1 1"',
    "sphere": 'size=".05"',
    "capsule": 'size=".03 .06"',
    "ellipsoid": 'size=".07 .05 .03"',
    "cylinder": 'size=".05 .04"',
    "box": 'size=".07 .05 .03"',
    "mesh": 'mesh="gem"',
}


def load(xml, option=""):
    """Return a model as C MuJoCo compiles it, and as `put_model` loads it."""
    model = mujoco.MjModel.from_xml_string(xml.format(option=option))
    return model, put_model(model)


def load_pendulum(xml=PENDULUM, option="", joint=""):
    """Return a model as C MuJoCo compiles it, and as MJX's own `put_model` loads it."""
    model = mujoco.MjModel.from_xml_string(xml.format(option=option, joint=joint))
    return model, mjx.put_model(model, impl="jax")


def block(name="", **parts):
    """Return the C model of `BLOCK`, with these attributes and elements filled in."""
    empty = dict.fromkeys(["option", "flags", "extra", "table", "joint", "part", "camera"], "")
    return mujoco.MjModel.from_xml_string(BLOCK.format(name=name, **empty | parts))


def sled(option="", flag="", shape="capsule", more=""):
    """Return the C model and the MJX model of `SLED`."""
    xml = SLED.format(option=option, flag=flag, shape=shape, more=more)
    model = mujoco.MjModel.from_xml_string(xml)
    return model, mjx.put_model(model, impl="jax")


def random_chain(seed, bodies, parents=None):
    """Return hinges and slides at any angle, with welded and two-joint bodies, and servos."""
    random = np.random.default_rng(seed)
    spec = mujoco.MjSpec()
    spec.option.timestep = 0.01
    spec.option.gravity = random.normal(0, 5, 3)
    made = [spec.worldbody]
    for count, parent in zip(bodies, parents or range(len(bodies)), strict=True):
        body = made[parent].add_body(
            pos=random.normal(0, 0.2, 3),
            quat=random.normal(size=4),
            gravcomp=random.choice([0, 0.4, 1]),
            explicitinertial=True,
            mass=random.uniform(0.5, 3),
            ipos=random.normal(0, 0.1, 3),
            iquat=random.normal(size=4),
            inertia=random.uniform(0.02, 0.04, 3),
        )
        made.append(body)
        for _ in range(count):
            kinds = mujoco.mjtJoint
            joint = body.add_joint(
                name=f"joint{len(spec.joints)}",
                type=kinds.mjJNT_SLIDE if random.random() < 0.3 else kinds.mjJNT_HINGE,
                axis=random.normal(size=3),
                pos=random.normal(0, 0.1, 3),
                ref=random.normal(),
                springref=random.normal(),
                stiffness=random.uniform(0, 2),
                damping=random.uniform(0, 2),
                armature=random.uniform(0.01, 0.1),
            )
            actuator = spec.add_actuator(
                target=joint.name, trntype=mujoco.mjtTrn.mjTRN_JOINT, ctrlrange=[-1, 1]
            )
            actuator.gear[0] = random.uniform(1, 3)
            if random.random() < 0.5:
                actuator.set_to_position(kp=3, kv=0.2)
                actuator.forcerange = [-4, 4]
    return spec.compile()


def pair_scene(pairs, extra=""):
    """Return a model with a fixed geom and a free one for each pair, which meet no others."""
    geoms = [
        [f'<geom type="{x}" {SHAPES[x]} contype="{1 << i}" conaffinity="{1 << i}"/>' for x in pair]
        for i, pair in enumerate(pairs)
    ]
    bodies = [f"<body>{fixed}</body><body><freejoint/>{free}</body>" for fixed, free in geoms]
    return load(f"""<mujoco><option ccd_tolerance="1e-12" ccd_iterations="500"/>{extra}
      <asset><mesh name="gem" vertex=".1 0 -.05  -.05 .08 -.05  -.05 -.08 -.05  0 0 .1"/></asset>
      <worldbody>{"".join(bodies)}</worldbody></mujoco>""")


def random_poses(model, random, distance):
    """Return a random pose for each free geom, this far from the origin and above it."""
    rows = random.normal(size=(model.njnt, 7))
    rows[:, 2] = abs(rows[:, 2]) + 0.5
    rows[:, :3] *= distance / np.linalg.norm(rows[:, :3], axis=1, keepdims=True)
    rows[:, 3:] /= np.linalg.norm(rows[:, 3:], axis=1, keepdims=True)
    return rows


def all_contacts(model, qpos):
    """Return the contacts, with the spare ones that the result of `forward` has no room for."""
    found = []

    def stage(model, data):
        found.append(collide(model, mjx.kinematics(model, data)).reported)
        return mjx.make_constraint(model, data)

    run_widened(stage, model, mjx.make_data(model).replace(qpos=qpos))
    return found[0]


def no_control(*_):
    """Return the control of a model without actuators."""
    return jnp.zeros(0)


def feedback(gain=2.0):
    """Return a policy that depends on the last joint's state and on the step."""
    return lambda qpos, qvel, index: (
        5 * np.ones(1) - gain * qpos[-1:] - 0.1 * qvel[-1:] + 0.01 * index
    )


def trace_rollout(model, **options):
    """Return the shapes of a rollout of one step, which is traced and not run."""
    return jax.eval_shape(
        lambda: rollout(model, lambda *_: jnp.zeros(model.nu), steps=1, **options)
    )


def central_differences(function, point, nudge=1e-7):
    """Return the derivative of a function by each entry of `point`, along the first axis."""
    nudges = nudge * np.eye(point.size).reshape(-1, *point.shape)
    return np.array([(function(point + h) - function(point - h)) / (2 * nudge) for h in nudges])


def assert_same_hessian(through_mjx, through_c, *points):
    """Compare a function's Hessian with differences of differences of its twin in C MuJoCo."""
    hessian = quick_jit(jax.hessian(through_mjx))

    def gradient_in_c(x):
        return central_differences(through_c, x, 1e-4)

    for point in map(np.array, points):
        expected = central_differences(gradient_in_c, point, 1e-4)
        np.testing.assert_allclose(hessian(point), expected, atol=1e-4 * abs(expected).max())


def read_fields(model, names):
    """Return these fields of the data or of the model, as they are after loading."""
    data = mujoco.MjData(model)
    return {
        name: np.array(operator.attrgetter(name)(data if hasattr(data, name) else model))
        for name in names
    }


def step_in_c(model, qpos, qvel, ctrl):
    """Return `qvel` after one step of C MuJoCo."""
    data = mujoco.MjData(model)
    data.qpos = qpos
    data.qvel = qvel
    data.ctrl = ctrl
    mujoco.mj_step(model, data)
    return data.qvel


def final_state_in_c(model, inputs, steps):
    """Return the last `qpos`, `qvel` and `act` of C MuJoCo, joined."""
    data = mujoco.MjData(model)
    model = copy.copy(model)
    for name, value in inputs.items():
        if name.startswith("opt."):
            setattr(model.opt, name.removeprefix("opt."), value)
        else:
            setattr(data if hasattr(data, name) else model, name, value)
    mujoco.mj_setConst(model, mujoco.MjData(model))
    mujoco.mj_step(model, data, steps)
    return np.concatenate([data.qpos, data.qvel, data.act])


def final_state_in_mjx(model, inputs, steps, constants=True):
    """Return the last `qpos`, `qvel` and `act` of `mjx_insert.step`, joined."""
    data = mjx.make_data(model, impl="jax")
    state = {name: value for name, value in inputs.items() if name in vars(data)}
    fields = {name: value for name, value in inputs.items() if name not in state}
    model = model.tree_replace(fields)
    if fields and constants:
        model = set_constants(model)
    data, _ = jax.lax.scan(
        lambda now, _: (step(model, now), None), data.replace(**state), length=steps
    )
    return jnp.concatenate([data.qpos, data.qvel, data.act])
