"""Models that are changed after loading, and second derivatives."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from mjx_insert import forward, put_model, rollout, set_constants, step
from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.mjx import adjoint
from tests.physics.against_c import differences, in_c, in_mjx, load, quick_jit, read

pytestmark = pytest.mark.usefixtures("quick_compiles")
ARM = """<mujoco><option timestep="0.01" tolerance="0" {option}/>
  <default><geom type="capsule" fromto="0 0 0 .1 0 -.3" size=".02" contype="0" conaffinity="0"/>
  </default><worldbody><body mocap="true"><body><joint name="a" axis="0 1 0"/><geom/>
    <body pos="0 0 -.3"><joint name="b" axis="1 1 0"/><geom/></body></body></body>
</worldbody></mujoco>"""
TENDON = '<tendon><fixed><joint joint="a" coef="1"/><joint joint="b" coef="2"/></fixed></tendon>'
STEPS = 6


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64():
        yield


def test_fields_that_were_zero_when_loaded_take_effect_under_vmap():
    xml = ARM.replace("</mujoco>", TENDON + "</mujoco>")
    model, device_model = load(xml, 'integrator="implicitfast"')
    changed = {
        "dof_frictionloss": np.array([0.05, 0.02]),
        "tendon_frictionloss": np.array([0.01]),
        "body_gravcomp": np.array([0, 0, 0.5, 1]),
        "opt.density": np.array(500.0),
        "opt.viscosity": np.array(0.5),
        "opt.wind": np.array([1.0, 2, 0]),
        "qvel": np.array([2.0, -3]),
    }
    unchanged = read(model, changed) | {"qvel": changed["qvel"]}

    def total(inputs):
        last = in_mjx(device_model, inputs, STEPS)
        return last.sum(), last

    batch = jax.tree.map(lambda *x: np.stack(x), changed, unchanged)
    gradients, lasts = quick_jit(jax.vmap(jax.grad(total, has_aux=True)))(batch)
    for index, inputs in enumerate([changed, unchanged]):
        expected = in_c(model, inputs, STEPS)
        np.testing.assert_allclose(lasts[index], expected, atol=1e-9)
        for name, value in inputs.items():
            # From above, since none of these may be negative.
            slope = (in_c(model, inputs | {name: value + 1e-8}, STEPS) - expected).sum() / 1e-8
            assert gradients[name][index].sum() == pytest.approx(slope, 1e-4, 1e-6), name


def test_forward_takes_a_known_friction_loss_and_keeps_the_shapes_of_the_data():
    model, device_model = load(ARM.replace('name="b"', 'name="b" frictionloss="1" range="1 9"'))
    model.dof_frictionloss = [0.1, 0]
    rubbing = device_model.replace(dof_frictionloss=model.dof_frictionloss)
    data, blank = mujoco.MjData(model), mjx.make_data(rubbing)
    mujoco.mj_forward(model, data)
    result = quick_jit(lambda now: forward(rubbing, now))(blank)
    assert result._impl.efc_J.shape == blank._impl.efc_J.shape
    assert jax.tree.structure(result) == jax.tree.structure(blank)
    np.testing.assert_allclose(result.qacc, data.qacc, rtol=1e-9)
    np.testing.assert_allclose(result._impl.efc_force, [0, data.efc_force[1]], atol=1e-9)


def test_the_inverse_adjoint_takes_a_whole_model_as_an_argument():
    model, device_model = load(ARM)

    def total(qvel, given):
        path = rollout(given, lambda *_: jnp.zeros(0), [0, 0], qvel, STEPS, adjoint="inverse")
        return path.qpos[-1].sum()

    both, start = quick_jit(jax.value_and_grad(total)), np.array([2.0, -3])
    for fields in [
        {},
        {"body_gravcomp": np.ones(4), "dof_dampingpoly": np.full((2, 2), 0.01)},
        {"dof_frictionloss": np.array([0.05, 0.02])},
        {"opt.viscosity": np.array(0.5)},
    ]:

        def through_c(qvel, fields=fields):
            return in_c(model, fields | {"qvel": qvel}, STEPS)[:2].sum()

        value, gradient = both(start, device_model.tree_replace(jax.device_put(fields)))
        np.testing.assert_allclose(value, through_c(start), atol=1e-9)
        np.testing.assert_allclose(gradient, differences(through_c, start), rtol=1e-5)


def test_the_inverse_adjoint_has_second_derivatives_with_every_kind_of_force():
    servo = '<actuator><position joint="a" kp="9" group="1"/></actuator></mujoco>'
    xml = ARM.replace('name="b"', 'name="b" stiffness="1 2 3" damping="0 .1"')
    model, device_model = load(xml.replace("</mujoco>", servo), 'actuatorgroupdisable="1"')

    def inputs(x):
        return {
            "qpos": x[0] * np.array([1, -0.7]),
            "qvel": x[1] * np.array([2, 3]),
            "xfrc_applied": x[2] * np.arange(24).reshape(4, 6) / 24,
            "mocap_quat": np.eye(4)[:1] + x[2] * np.eye(4)[1:2],
        }

    def through_mjx(x):
        data = mjx.make_data(device_model).replace(**inputs(x))
        return (data.qvel + 0.01 * adjoint.acceleration(device_model, data)).sum()

    assert_same_hessian(through_mjx, lambda x: in_c(model, inputs(x), 1)[2:].sum(), [0.9, 1, 0.5])


def test_second_derivatives_pass_through_the_solver_and_a_quaternion_at_rest():
    model, device_model = load("""<mujoco><option timestep="0.01" tolerance="0" gravity="0 0 0"/>
      <default><geom size=".1" pos=".1 0 .1" contype="0"/></default><worldbody>
      <body><joint name="ball" type="ball" stiffness="3"/><geom/></body>
      <body><joint name="a"/><joint name="b" type="slide" axis="1 0 0"/><geom/></body>
      </worldbody><equality><joint joint1="a" joint2="b" polycoef="0 1 2" solimp=".9 .95 .1"/>
      </equality></mujoco>""")
    weights, *directions = np.random.default_rng(0).normal(size=(3, model.nq + model.nv))

    def inputs(x):
        return {"qvel": x @ np.array(directions)[:, : model.nv]}

    assert_same_hessian(
        lambda x: weights @ in_mjx(device_model, inputs(x), 3),
        lambda x: weights @ in_c(model, inputs(x), 3),
        [0.0, 0.0],
        [1.0, -2.0],
    )


def assert_same_hessian(through_mjx, through_c, *points):
    hessian = quick_jit(jax.hessian(through_mjx))
    for point in map(np.array, points):
        expected = differences(lambda x: differences(through_c, x, 1e-4), point, 1e-4)
        np.testing.assert_allclose(hessian(point), expected, atol=1e-4 * abs(expected).max())


def test_set_constants_matches_mj_set_const():
    model, device_model = load("""<mujoco><default><geom size=".1 .2 .3" contype="0"/></default>
      <worldbody><site name="fixed"/>
      <body name="slider"><joint type="slide" armature="2"/><geom/></body>
      <body name="free" pos="1 0 0"><freejoint/><geom type="box" pos=".1 0 0"/>
        <camera mode="trackcom" pos="0 1 1"/>
        <body name="wrist" pos="0 1 0"><joint type="ball"/><geom type="capsule" pos="0 0 .1"/>
          <body pos="0 0 1"><geom type="cylinder"/><site name="tip"/></body></body></body>
      <body pos="0 2 0"><joint armature=".1"/><geom type="ellipsoid"/></body></worldbody>
      <tendon><spatial name="rope" armature=".2"><site site="fixed"/><site site="tip"/></spatial>
      </tendon><actuator><motor tendon="rope" gear="3"/></actuator>
      <equality><connect body1="slider" body2="wrist" anchor="0 0 1"/>
        <weld body1="free" body2="slider" anchor="1 1 0"/>
        <weld body1="free" relpose="1 0 0 0 1 0 0"/></equality></mujoco>""")
    random = np.random.default_rng(0)
    names = [
        "body_mass",
        "body_inertia",
        "body_pos",
        "dof_armature",
        "geom_size",
        "site_pos",
        "qpos0",
    ]
    fields = {name: x * random.uniform(1, 2, x.shape) for name, x in read(model, names).items()}
    fields["qpos0"][4:8] = [0.6, 0, 0.8, 0]
    fields["qpos0"][8] = 1
    result = quick_jit(lambda x: set_constants(device_model.replace(**x)))(fields)
    for name, value in fields.items():
        setattr(model, name, value)
    mujoco.mj_setConst(model, mujoco.MjData(model))
    expected = jax.tree.leaves(mjx.put_model(model, impl="jax"))
    for (path, got), wanted in zip(jax.tree.leaves_with_path(result), expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-9, atol=1e-12, err_msg=str(path))


SIMPLE_BODIES = """<mujoco>
  <option integrator="implicitfast" jacobian="{jacobian}" gravity="1 2 -9"/>
  <default><geom contype="0" conaffinity="0"/></default><worldbody>
  <body><freejoint/><inertial pos="{x} 0 0" mass=".3" diaginertia="3e-4 4e-4 5e-4"/></body>
  <body><joint type="ball"/>
    <inertial pos="0 0 0" quat="1 {x} {x} 0" mass="1" diaginertia=".01 .02 .025"/></body>
  <body><joint type="slide" axis="1 0 0"/><joint pos="0 {x} 0"/><geom size=".1"/></body>
  <body><joint type="slide" axis="1 0 {x}" range="1e-3 1" armature="2"/><joint type="slide"/>
    <geom size=".1"/></body>
  <body><joint name="a" type="slide" axis="1 0 0"/><joint name="b" type="slide"/>
    <geom size=".1"/></body></worldbody>
  <tendon><fixed armature="{x}" damping="50"><joint joint="a" coef="3"/><joint joint="b" coef="2"/>
  </fixed></tendon></mujoco>"""


@pytest.mark.parametrize(
    ("engine", "jacobian", "x64"),
    [(None, "dense", False), (None, "sparse", True), ("fused", "dense", False)],
)
def test_a_body_that_was_compiled_as_simple_moves_as_if_compiled_again(engine, jacobian, x64):
    def compiled(x):
        return mujoco.MjModel.from_xml_string(SIMPLE_BODIES.format(x=x, jacobian=jacobian))

    qvel = np.random.default_rng(0).normal(size=compiled(0).nv)
    assert compiled(0).dof_simplenum.all()
    assert not compiled(0.03).dof_simplenum.any()

    def through_c(x):
        return in_c(compiled(x), {"qvel": qvel}, STEPS)[-len(qvel) :]

    with jax.enable_x64(x64):
        model = put_model(compiled(0))

        def last_velocity(x):
            changed = model.replace(
                body_ipos=model.body_ipos.at[1, 0].set(x),
                body_iquat=model.body_iquat.at[2, 1:3].set(x),
                jnt_pos=model.jnt_pos.at[3, 1].set(x),
                jnt_axis=model.jnt_axis.at[4, 2].set(x),
                tendon_armature=x[None],
            )
            options = {"qvel": qvel, "steps": STEPS, "engine": engine}
            return rollout(set_constants(changed), lambda *_: jnp.zeros(0), **options).qvel[-1]

        # Differentiating triples the time to compile, so float32 alone does it.
        def both(x):
            return (last_velocity(x), None) if x64 else jax.jvp(last_velocity, [x], [jnp.ones(())])

        values, slopes = quick_jit(jax.vmap(both))(jnp.array([0, 0.03]))
    np.testing.assert_allclose(values, [through_c(0), through_c(0.03)], atol=1e-7 if x64 else 1e-4)
    if not x64:
        expected = (through_c(0.03 + 1e-6) - through_c(0.03 - 1e-6)) / 2e-6
        np.testing.assert_allclose(slopes[1], expected, atol=1e-3)


@pytest.mark.parametrize("engine", [None, "fused"])
def test_an_actuators_armature_and_damping_act_through_its_gear(engine):
    drives = """<actuator><motor joint="a" gear="5" armature=".002" damping=".01 .02 .001"/>
      <motor tendon="belt" gear="2" armature=".01" damping=".03"/></actuator></mujoco>"""
    xml = ARM.replace("</mujoco>", TENDON.replace("<fixed", '<fixed name="belt"') + drives)
    with jax.enable_x64(False):
        model, device_model = load(xml.replace('name="b"', 'name="b" range="-9 -.1"'))
        gear = 1.5 * model.actuator_gear
        inputs = {"actuator_gear": gear, "qvel": np.array([2.0, -3]), "ctrl": np.ones(2)}

        def last_velocity(gear):
            changed = set_constants(device_model.replace(actuator_gear=gear))
            options = {"qvel": inputs["qvel"], "steps": STEPS, "engine": engine}
            return rollout(changed, lambda *_: inputs["ctrl"], **options).qvel[-1]

        found = quick_jit(last_velocity)(gear)
    np.testing.assert_allclose(found, in_c(model, inputs, STEPS)[2:], rtol=1e-4)


def test_a_tendon_follows_its_changed_spring_length_and_the_side_of_its_wrap():
    model, device_model = load("""<mujoco><option integrator="implicitfast"/>
      <default><geom contype="0" conaffinity="0"/></default><worldbody>
      <site name="start" pos="-.4 0 0"/><geom name="pulley" size=".1"/>
      <body pos="0 0 .3"><joint type="slide"/><geom size=".01"/><site name="side"/></body>
      <body pos=".4 0 -.1"><joint type="slide"/><geom size=".05"/><site name="end"/></body>
      </worldbody><tendon><spatial stiffness="500" damping="20" springlength="0 .8">
      <site site="start"/><geom geom="pulley" sidesite="side"/><site site="end"/></spatial>
      </tendon></mujoco>""")
    last_of = quick_jit(lambda inputs: in_mjx(device_model, inputs, 2, constants=False))
    start = {"qpos": np.zeros(2), "qvel": np.array([0, -3.0])}
    for slack in (0, 0.1):  # a cable, and a spring with a dead band
        inputs = start | {"tendon_lengthspring": np.array([[slack, 0.8]])}
        np.testing.assert_allclose(last_of(inputs), in_c(model, inputs, 2), atol=1e-9)
    with pytest.raises((ValueError, RuntimeError), match="sidesite has crossed"):
        last_of(inputs | {"qpos": np.array([-0.25, 0])}).block_until_ready()


@pytest.mark.parametrize("engine", [None, "fused"])
def test_gravity_is_compensated_through_the_joints_of_a_model_without_actuators(engine):
    xml = """<mujoco><worldbody><body gravcomp="1"><geom size=".1" mass="1"/>
      <joint type="slide" actuatorgravcomp="true" actuatorfrcrange="-3 3"/></body></worldbody>
    </mujoco>"""
    with jax.enable_x64(False):
        model, device_model = load(xml)
        path = rollout(device_model, lambda *_: jnp.zeros(0), steps=2, engine=engine)
    np.testing.assert_allclose(path.qvel[-1], in_c(model, {}, 2)[1:], rtol=1e-5)


def test_disabled_actuation_holds_the_activations_and_reports_no_speed():
    more = """<option><flag actuation="disable"/></option><actuator>
      <intvelocity name="servo" joint="a" actrange="0 .1"/></actuator>
      <sensor><actuatorvel actuator="servo"/></sensor></mujoco>"""
    model, device_model = load(ARM.replace("</mujoco>", more))
    data = mujoco.MjData(model)
    data.act = data.qvel = 1
    found = quick_jit(lambda now: step(device_model, now))(mjx.put_data(model, data, impl="jax"))
    mujoco.mj_step(model, data)
    np.testing.assert_allclose([found.act, found.sensordata], [data.act, data.sensordata])
