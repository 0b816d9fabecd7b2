"""The fused engine's constraints, actuators and integrators, on random models, against C MuJoCo."""

import copy

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from mjx_insert import (
    ModelError,
    rollout,
)
from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.common.state import get_inputs, get_state, integrate_pos
from mjx_insert.physics.differences import mjx_differences
from mjx_insert.physics.step import step_state
from tests.physics.support import (
    SLIDING,
    central_differences,
    no_control,
    sled,
)

pytestmark = pytest.mark.usefixtures("quick_compiles")

INTEGRATORS = "Euler", "implicitfast", "RK4"
FIELDS = "qpos", "qvel", "act", "ctrl", "qfrc_applied", "xfrc_applied", "mocap_pos", "mocap_quat"
CHANGES = "body_mass", "geom_friction", "dof_frictionloss", "actuator_gainprm"


def drawn_model(seed):
    """Return two small random trees that penetrate a tilted floor, and a sphere on a mocap body."""
    random = np.random.default_rng(seed)

    def numbers(low, high, count=1):
        return " ".join(map(str, np.atleast_1d(random.uniform(low, high, count))))

    def maybe(text):
        return text if random.random() < 0.5 else ""

    def softness(kind=""):
        solref = random.choice([f"{numbers(0.005, 0.05)} {numbers(0.5, 1.5)}", "-900 -40"])
        solimp = f"{numbers(0.5, 0.95, 2)} {numbers(0.01, 0.2)} .3 {random.choice([1, 2, 2.5])}"
        return maybe(f'solref{kind}="{solref}" solimp{kind}="{solimp}"')

    def passive():
        laws = (
            maybe(f'{law}="{numbers(0, 1, random.choice([1, 3]))}"')
            for law in ("damping", "stiffness")
        )
        return " ".join(
            [*laws, maybe('frictionloss=".2"'), softness("friction"), softness("limit")]
        )

    def joint(name, kind):
        if kind == "free":
            return f'<joint name="{name}" type="free" {maybe("stiffness='2' damping='.1'")}/>'
        limits = 'range="0 .3"' if kind == "ball" else f'range="-.2 .1" {maybe("margin='.2'")}'
        scalar = (
            ""
            if kind == "ball"
            else maybe('ref=".05" actuatorfrcrange="-1 1" actuatorgravcomp="true"')
        )
        return f"""<joint name="{name}" type="{kind}" axis="{numbers(-1, 1, 3)}" {maybe(limits)}
            pos="{numbers(-0.1, 0.1, 3)}" armature=".01" {scalar} {passive()}/>"""

    def body(joints, shape, inside=""):
        bits = 'contype="0" conaffinity="2"' if shape == "box" else ""
        return f"""<body pos="{numbers(-0.07, 0.07, 3)}" quat="{numbers(-1, 1, 4)}"
            {maybe('gravcomp=".6"')}>{joints}
            <geom type="{shape}" size="{numbers(0.05, 0.1, 3)}" quat="{numbers(-1, 1, 4)}"
            pos="{numbers(-0.05, 0.05, 3)}" condim="{random.choice([1, 1, 3, 3, 4, 6])}" {bits}
            friction="{numbers(0.2, 1)} .02 .01" {softness()} {maybe('margin=".01"')}
            {maybe('priority="1"')}/>{inside}</body>"""

    def actuator(target):
        kind = random.choice(["none", "integrator", "filter", "filterexact"])
        state = "" if kind == "none" else maybe('actearly="true" ') + maybe('actrange="-.3 .3"')
        return f"""<general {target} gear="{numbers(0.5, 2)}" dyntype="{kind}" dynprm=".03" {state}
            {maybe('ctrlrange="-.5 .5"')} {maybe('forcerange="-1 1"')}
            {maybe('biastype="affine" biasprm=".1 -3 -.8"')}
            {maybe('gaintype="affine"')} gainprm="2 .3 -.2"/>"""

    def pick(*options):
        return random.choice(options)

    tip = body(joint("c", pick("hinge", "slide")), pick("sphere", "capsule"))
    arm = body(joint("a", pick("hinge", "slide")) + joint("b", "hinge"), "capsule", tip)
    other = body(
        joint("d", pick("free", "ball")),
        pick("sphere", "capsule", "box"),
        maybe(body(joint("e", "hinge"), "sphere")),
    )
    across = maybe('<joint joint="e" coef=".5"/>')
    if 'name="e"' not in other:
        across = ""
    integrator = INTEGRATORS[seed % 3]
    medium = maybe('density="300" viscosity=".5" wind="1 0 .3"')
    if integrator == "implicitfast":
        medium = ""
    couplings = (
        maybe(f'<joint joint1="a" {maybe("joint2='c'")} polycoef=".01 .5 .3 .2 .1" {softness()}/>'),
        maybe('<tendon tendon1="t" polycoef=".02 0 0 0 0"/>'),
    )
    return mujoco.MjModel.from_xml_string(f"""<mujoco><compiler angle="radian"/>
        <option timestep=".004" integrator="{integrator}" tolerance="0" {medium}
        {maybe('impratio="3"')}/>
        <worldbody><geom type="plane" size="1 1 1" pos="0 0 -.08"
        zaxis="{numbers(-0.3, 0.3, 2)} 1" contype="3"/>
        <body mocap="true" pos=".1 0 .1"><geom size=".05" condim="1"/></body>
        {arm}{other}</worldbody>
        <tendon><fixed name="t" armature=".02" {passive()} {maybe('range="-.1 .1"')}
        {maybe('springlength="-.05 .05"')}>
        <joint joint="a" coef=".7"/><joint joint="c" coef="-1.2"/>{across}</fixed></tendon>
        <equality>{"".join(couplings)}</equality>
        <actuator>{actuator('joint="b"')}{actuator('joint="c"')}{actuator('tendon="t"')}
        <motor joint="d" gear="{numbers(-1, 1, 6)}"/></actuator></mujoco>""")


def drawn_state(model, random):
    data = mujoco.MjData(model)
    mujoco.mj_integratePos(model, data.qpos, random.normal(0, 0.15, model.nv), 1)
    for name in FIELDS[1:]:
        getattr(data, name)[:] += random.normal(
            0, 0.03 if "pos" in name else 0.5, getattr(data, name).shape
        )
    return {name: getattr(data, name).copy() for name in FIELDS}


def nudged_in_c(model, fields, steps, nudge):
    """Return C MuJoCo's final state. `nudge` perturbs the initial `qpos`, `qvel` and `ctrl`."""
    data = mujoco.MjData(model)
    for name, value in fields.items():
        getattr(data, name)[:] = value
    mujoco.mj_integratePos(model, data.qpos, nudge[: model.nv], 1)
    data.qvel += nudge[model.nv : 2 * model.nv]
    data.ctrl += nudge[2 * model.nv :]
    mujoco.mj_step(model, data, steps)
    return np.r_[data.qpos, data.qvel, data.act]


def jacobian_at_zero(function, size, nudge=1e-6):
    return central_differences(function, np.zeros(size), nudge).T


def nudged(model, fields, nudge):
    shift, kick, change = jnp.split(nudge, [model.nv, 2 * model.nv])
    data = mjx.make_data(model, impl="jax").replace(**fields)
    return data.replace(
        qpos=integrate_pos(model, data.qpos, shift), qvel=data.qvel + kick, ctrl=data.ctrl + change
    )


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_drawn_models_have_the_values_and_the_derivatives_of_c_mujoco(seed):
    host = drawn_model(seed)
    random = np.random.default_rng(seed)
    model = mjx.put_model(host, impl="jax")
    size = 2 * host.nv + host.nu
    states = [drawn_state(host, random) for _ in range(8)]
    weights = random.normal(size=host.nq + host.nv + host.na)

    def last(nudge, fields):
        data = nudged(model, fields, nudge)
        if seed:
            state = get_state(data)
            inputs = get_inputs(data)
            state, _ = jax.lax.scan(
                lambda now, _: step_state(model, now, inputs, "mujoco", "fused"), state, length=3
            )
            end = jnp.concatenate([state.qpos, state.qvel, state.act])
        else:  # Recording the activations traces MJX too, which is slow.
            options = {"data": data, "engine": "fused", "record": lambda now: now.act}
            moved = rollout(model, lambda *_: data.ctrl, steps=3, **options)
            end = jnp.r_[moved.qpos[-1], moved.qvel[-1], moved.recorded[-1]]
        return end @ weights, end

    batch = jax.tree.map(lambda *each: np.stack(each), *states)
    found = jax.jit(jax.vmap(jax.grad(last, has_aux=True), (None, 0)))(jnp.zeros(size), batch)
    for fields, gradient, end in zip(states, *found, strict=True):
        expected = nudged_in_c(host, fields, 3, np.zeros(size))
        np.testing.assert_allclose(end, expected, atol=1e-4 * abs(expected).max())
        derivatives = weights @ jacobian_at_zero(
            lambda h, fields=fields: nudged_in_c(host, fields, 3, h), size
        )
        np.testing.assert_allclose(gradient, derivatives, atol=2e-3 * abs(derivatives).max())


@pytest.mark.slow
def test_every_transformation_reaches_the_models_fields():
    """Friction loss is zero in the MJCF. The Hessian is checked by differences of differences."""
    original, model = sled('integrator="implicitfast"')

    def changed(model, x):
        pairs = zip(CHANGES, x, strict=True)
        return {
            name: (getattr(model, name) + 0.02 * (name == "dof_frictionloss")) * y
            for name, y in pairs
        }

    def ours(x):
        given = model.replace(**changed(model, x))
        path = rollout(given, lambda *_: jnp.ones(1), steps=8, engine="fused", **SLIDING)
        return path.qvel[-1].sum()

    def theirs(x):
        host = copy.copy(original)
        for name, value in changed(host, x).items():
            getattr(host, name)[:] = value
        return nudged_in_c(host, SLIDING | {"ctrl": 1}, 8, np.zeros(7))[3:].sum()

    def derivatives(x):
        return jacobian_at_zero(lambda h: theirs(x + h), 4, 1e-5)

    def every(x):
        return jax.jacfwd(ours)(x), jax.grad(ours)(x), jax.hessian(ours)(x)

    points = np.array([[1, 1, 1, 1], [1.3, 0.8, 2, 0.5]])
    for x, forward, reverse, hessian in zip(points, *jax.jit(jax.vmap(every))(points), strict=True):
        np.testing.assert_allclose([forward, reverse], [derivatives(x)] * 2, rtol=2e-3, atol=1e-4)
        expected = jacobian_at_zero(lambda h, x=x: derivatives(x + h), 4, 1e-4)
        np.testing.assert_allclose(hessian, expected, atol=3e-3 * abs(expected).max())


@pytest.mark.parametrize("integrator", ["implicitfast", "RK4"])
def test_a_model_may_be_an_argument_and_take_forces_of_its_own(integrator):
    host, model = sled(f'integrator="{integrator}"')
    data = mjx.make_data(model, impl="jax").replace(time=jnp.array(2.0), qfrc_applied=jnp.ones(3))
    host.opt.viscosity = 2

    def run(model, data):
        def forces(_qpos, _qvel, _ctrl, time):
            return jnp.floor(time) * jnp.ones(3), None

        options = {"data": data, "forces": forces, "fuse_forces": False, "engine": "fused"}
        return rollout(model, lambda *_: jnp.zeros(1), steps=20, **options, **SLIDING).qvel[-1]

    expected = nudged_in_c(host, SLIDING | {"qfrc_applied": 3}, 20, np.zeros(7))[3:]
    thick = model.tree_replace({"opt.viscosity": jnp.array(2.0)})
    np.testing.assert_allclose(jax.jit(run)(thick, data), expected, atol=1e-4)


def test_any_geoms_are_taken_once_contacts_are_off_and_a_short_solver_is_refused():
    host, model = sled('cone="elliptic" iterations="1"', '<flag contact="disable"/>', "cylinder")
    with pytest.raises(ModelError, match="iterations='1'"):
        rollout(model, lambda *_: jnp.zeros(1), steps=20, engine="fused", **SLIDING)
    host.opt.iterations = 100
    model = model.tree_replace({"opt.iterations": 100})
    moved = rollout(model, lambda *_: jnp.zeros(1), steps=20, engine="fused", **SLIDING)
    np.testing.assert_allclose(
        moved.qvel[-1], nudged_in_c(host, SLIDING, 20, np.zeros(7))[3:], atol=1e-4
    )


def test_a_frictionless_floor_an_endless_range_and_disabled_actuators():
    more = '<actuator><general joint="pitch" group="1" dyntype="filter" dynprm=".1"/></actuator>'
    host, _ = sled('actuatorgroupdisable="1"', more=more)
    host.geom_friction[:] = 0
    host.jnt_range[2] = [-np.inf, np.inf]
    model = mjx.put_model(host, impl="jax")
    start = SLIDING | {"act": np.ones(1)}
    data = mjx.make_data(model, impl="jax").replace(**start)
    moved = rollout(model, lambda *_: jnp.ones(2), steps=60, data=data, engine="fused")
    expected = nudged_in_c(host, start | {"ctrl": 1}, 60, np.zeros(8))[3:6]
    np.testing.assert_allclose(moved.qvel[-1], expected, atol=2e-3)
    assert any("almost no friction" in each.message for each in mjx_differences(model))


@pytest.mark.slow
def test_derivatives_at_rest_of_a_satisfied_equality_and_of_no_friction():
    xml = """<mujoco><worldbody><body><joint name="j" type="slide"/><geom size=".1"/></body>
    <body><joint type="slide" axis="1 0 0"/><geom size=".1" contype="0" conaffinity="0"/></body>
    </worldbody><equality><joint joint1="j"/></equality></mujoco>"""
    host = mujoco.MjModel.from_xml_string(xml)
    model = mjx.put_model(host, impl="jax")

    def speeds(x):
        rubbing = model.replace(dof_frictionloss=x[1] * np.array([0, 1]))
        start = x[0] * np.array([1, 0])
        return rollout(rubbing, no_control, start, steps=1, engine="fused").qvel[1]

    derivatives, hessian = jax.jit(lambda x: (jax.jacfwd(speeds)(x), jax.hessian(speeds)(x)))(
        jnp.zeros(2)
    )
    in_turn = [nudged_in_c(host, {}, 1, h * np.eye(4)[0])[2] for h in (-1e-6, 0, 1e-6)]
    assert derivatives[1, 1] == 0
    assert hessian[0, 0, 0] == pytest.approx(np.diff(in_turn, 2)[0] / 1e-12, rel=1e-2)
