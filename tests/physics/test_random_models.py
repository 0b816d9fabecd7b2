"""Random models, each generated from a seed, against C MuJoCo and its finite differences.

Compiling is nearly all the cost, so each model holds many features. RANDOM_MODELS=12 draws more
than the default two, with RK4 and reverse mode among them.
"""

import os

import jax
import mujoco
import numpy as np
import pytest

from tests.physics.support import final_state_in_c, final_state_in_mjx, load, quick_jit, read_fields

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_compiles")]

STEPS = 8
FREE_BODIES = 2
STATE = "qpos qvel act ctrl qfrc_applied xfrc_applied"
FIELDS = """body_mass body_inertia dof_armature dof_damping dof_dampingpoly dof_frictionloss
    jnt_stiffness jnt_range tendon_stiffness tendon_damping actuator_gainprm actuator_biasprm
    actuator_gear geom_friction geom_size geom_solref opt.gravity opt.timestep"""
ACTUATORS = [
    '<motor joint="a" gear="2" ctrlrange="-.3 .3"/>',
    '<position joint="b" kp="30" kv="2" forcerange="-.5 .5"/>',
    '<position joint="c" kp="20" kv="1" timeconst=".05"/>',
    '<velocity joint="a" kv="3"/>',
    '<velocity tendon="fixed" kv=".5"/>',
    '<velocity tendon="spatial" kv="4"/>',
    '<damper joint="b" kv="2" ctrlrange="0 .2"/>',
    '<intvelocity joint="c" kp="5" actrange="-.1 .1"/>',
    '<general joint="b" dyntype="filter" dynprm=".02" actearly="true" gaintype="affine"'
    ' gainprm="1 .5 -2"/>',
    '<position joint="ball" gear="0 1 .5" kp="3" kv=".1"/>',
    '<position site="hand" refsite="elbow" gear="1 0 .5 0 .2 0" kp="5" kv=".5"/>',
    '<muscle tendon="spatial" lengthrange=".1 .7" scale="20"/>',
    '<velocity joint="c" kv="9" group="3"/>',
]
EQUALITIES = [
    '<connect body1="hand" body2="side" anchor=".1 0 .05"/>',
    '<weld body1="hand" anchor="0 .1 0" torquescale=".3" solref=".1 1"/>',
    '<joint joint1="a" joint2="c" polycoef="0 .5 1"/>',
    '<tendon tendon1="fixed" tendon2="spatial"/>',
    '<weld site1="hand" site2="side" solref=".3 1"/>',
]
SIZES = {"sphere": 1, "capsule": 2, "ellipsoid": 3, "cylinder": 2, "box": 3}
PAIRS = [
    *(("plane", kind) for kind in SIZES),
    *((kind, "sphere") for kind in ("sphere", "capsule", "cylinder", "box")),
    ("capsule", "capsule"),
]


def draw_xml(seed):
    """Return a branched linkage, and free bodies that are each to touch one fixed geom."""
    random = np.random.default_rng(seed)

    def numbers(low, high, count=1):
        return " ".join(map(str, random.uniform(low, high, count)))

    def some(*attributes):
        return " ".join(each for each in attributes if random.random() < 0.5)

    def dealt(options, count):
        """Successive seeds take successive options, so that a few seeds use most of them."""
        return [options[(seed + 3 * i) % len(options)] for i in range(count)]

    def laws():
        return some(f'stiffness="{numbers(0, 2, 3)}"', f'damping="{numbers(0, 0.1, 3)}"')

    def link(name, kind=None):
        kind = kind or random.choice(["hinge", "slide"])
        limits = 'range="0 .02"' if kind == "ball" else 'range="-.02 .01" margin=".002"'
        forces = "" if kind == "ball" else 'actuatorfrcrange="-1 1"'
        extras = some(limits, forces, 'frictionloss=".05"', 'armature=".01"')
        return f"""<joint name="{name}" type="{kind}" axis="{numbers(-1, 1, 3)}" {laws()} {extras}/>
          <geom type="box" size="{numbers(0.03, 0.08, 3)}" pos="{numbers(-0.1, 0.1, 3)}"/>"""

    def tendon():
        limits = 'actuatorfrcrange="-.2 .2" actuatorfrclimited="true"'
        return laws() + " " + some('frictionloss=".05"', 'armature=".02"', limits)

    def shape(kind, bit):
        size = "1 1 1" if kind == "plane" else numbers(0.04, 0.09, SIZES[kind])
        return f"""<geom type="{kind}" size="{size}" contype="{bit}" conaffinity="{bit}"
          euler="{numbers(-0.3, 0.3, 3)}" friction="{numbers(0.3, 1)} .02 .01"
          condim="{random.choice([3, 4, 6])}" {some('margin=".001"')}/>"""

    touching = [
        f"""<body>{shape(fixed, 1 << i)}</body>
        <body pos="{numbers(-0.1, 0.1, 2)} .2"><freejoint/>{shape(free, 1 << i)}</body>"""
        for i, (fixed, free) in enumerate(dealt(PAIRS, FREE_BODIES))
    ]
    return f"""<mujoco><compiler angle="radian"/>
      <option integrator="{["implicitfast", "Euler", "RK4"][seed % 3]}" tolerance="0"
        cone="{["pyramidal", "elliptic"][seed % 2]}" actuatorgroupdisable="3"/>
      <default><geom contype="0" conaffinity="0"/></default>
      <worldbody>{"".join(touching)}
        <body pos="0 0 1" {some('gravcomp=".5"')}>{link("a")}
          <body name="side" pos="0 .2 0">{link("c")}<site name="side" pos=".1 0 0"/></body>
          <body pos=".2 0 0">{link("b")}<site name="elbow"/>
            <body name="hand" pos=".2 0 .1">{link("ball", "ball")}<site name="hand" pos="0 .1 0"/>
        </body></body></body></worldbody>
      <tendon>
        <fixed name="fixed" {tendon()} {some('range="-.01 .01"')}><joint joint="b" coef="1"/>
          <joint joint="{random.choice(["a", "c"])}" coef="-.5"/></fixed>
        <spatial name="spatial" {tendon()}><site site="hand"/>
          <site site="{random.choice(["elbow", "side"])}"/></spatial></tendon>
      <equality>{"".join(dealt(EQUALITIES, 1))}</equality>
      <actuator>{"".join(dealt(ACTUATORS, 5))}</actuator></mujoco>"""


def draw_inputs(model, random):
    """Return a moving state, with each free body half a millimetre inside its geom."""
    inputs = read_fields(model, (STATE + " " + FIELDS).split())
    data = mujoco.MjData(model)
    for name in STATE.split()[1:]:
        inputs[name] = random.normal(size=inputs[name].shape) * (1 if name == "ctrl" else 0.3)
    mujoco.mj_integratePos(model, data.qpos, random.normal(size=model.nv), 0.02)
    for index in range(FREE_BODIES):
        mujoco.mj_kinematics(model, data)
        ends = np.zeros(6)
        distance = mujoco.mj_geomDistance(model, data, 2 * index, 2 * index + 1, 1, ends)
        data.qpos[7 * index :][:3] += (ends[:3] - ends[3:]) * (1 + 0.0005 / distance)
    mujoco.mj_forward(model, data)
    assert len(set(map(tuple, data.contact.geom))) == FREE_BODIES
    return inputs | {"qpos": data.qpos.copy(), "body_mass": 1.5 * model.body_mass}


def derivatives_in_mjx(model, weights, reverse):
    """Return a function from inputs and directions to the last state and each derivative."""

    def total(inputs):
        last = final_state_in_mjx(model, inputs, STEPS)
        return weights @ last, last

    gradient_of = quick_jit(jax.grad(total, has_aux=True))
    along = quick_jit(lambda inputs, change: jax.jvp(total, (inputs,), (change,), has_aux=True))

    def derivatives(inputs, directions):
        if reverse:
            gradient, last = gradient_of(inputs)
            return last, {name: np.sum(gradient[name] * x) for name, x in directions.items()}
        still = jax.tree.map(np.zeros_like, directions)
        found = {}
        for name, direction in directions.items():
            _, found[name], last = along(inputs, still | {name: direction})
        return last, found

    return derivatives


@pytest.mark.parametrize("seed", range(int(os.environ.get("RANDOM_MODELS", 2))))
def test_values_and_derivatives_match_c_mujoco(seed):
    random = np.random.default_rng(seed)
    with jax.enable_x64():
        model, device_model = load(draw_xml(seed))
        weights = random.normal(size=model.nq + model.nv + model.na)
        # Reverse mode takes twice as long to compile, so it is left to the further seeds.
        derivatives_of = derivatives_in_mjx(device_model, weights, reverse=seed >= 2)
        for _ in range(3):
            inputs = draw_inputs(model, random)
            # The perturbation is relative, so that zeros stay zero and no feature is switched on.
            directions = {name: x * random.normal(size=x.shape) for name, x in inputs.items()}
            last, derivatives = derivatives_of(inputs, directions)
            np.testing.assert_allclose(last, final_state_in_c(model, inputs, STEPS), atol=1e-7)
            for name, direction in directions.items():
                ahead, behind = (
                    weights
                    @ final_state_in_c(model, inputs | {name: inputs[name] + h * direction}, STEPS)
                    for h in (1e-7, -1e-7)
                )
                expected = pytest.approx((ahead - behind) / 2e-7, rel=1e-4, abs=1e-5)
                assert float(derivatives[name]) == expected, name


def test_implicitfast_matches_c_mujoco_with_every_actuator_in_and_out_of_saturation():
    xml = f"""<mujoco><option integrator="implicitfast" timestep=".01" actuatorgroupdisable="3"/>
      <default><geom type="box" size=".1 .2 .3" mass="1" contype="0"/></default>
      <worldbody><site name="elbow"/>
        <body pos=".3 0 0"><freejoint/><geom/><site name="hand" pos="0 .1 0"/></body>
        <body><joint name="ball" type="ball"/><geom/></body>
        <body><joint name="c" actuatorfrcrange="-3 3"/><geom/><site name="side" pos="0 1 0"/></body>
        <body><joint name="a" type="slide" axis="1 0 0" actuatorfrcrange="-2 2"/>
          <joint name="b" type="slide" axis="0 1 0"/><geom/></body></worldbody>
      <tendon><fixed name="fixed" damping="1 2" actuatorfrcrange="-.5 .5" actuatorfrclimited="true">
          <joint joint="a" coef="1"/><joint joint="b" coef="2"/></fixed>
        <spatial name="spatial" damping="1"><site site="elbow"/><site site="hand"/></spatial>
        <spatial damping="1" armature=".1"><site site="side"/><site site="hand"/></spatial></tendon>
      <actuator>{"".join(ACTUATORS)}</actuator></mujoco>"""
    random = np.random.default_rng(0)
    with jax.enable_x64():
        model, device_model = load(xml)
        last_of = quick_jit(lambda inputs: final_state_in_mjx(device_model, inputs, STEPS))
        for scale in np.geomspace(0.01, 3, 20):
            sizes = {"qvel": model.nv, "ctrl": model.nu, "act": model.na}
            inputs = {name: scale * random.normal(size=size) for name, size in sizes.items()}
            np.testing.assert_allclose(
                last_of(inputs), final_state_in_c(model, inputs, STEPS), atol=1e-9
            )
