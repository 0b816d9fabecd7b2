"""`put_model` and `set_constants`, against C MuJoCo's compiler."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from mjx_insert import InputError, ModelError, put_model, rollout, set_constants
from mjx_insert.physics.common._mjx import mjx
from tests.physics.support import (
    ARM,
    ARM_TENDON,
    BOX,
    block,
    final_state_in_c,
    load,
    no_control,
    quick_jit,
    read_fields,
    trace_rollout,
)

pytestmark = pytest.mark.usefixtures("quick_compiles")

STEPS = 6
MIXED_CONDIM = """<contact><pair geom1="table" geom2="part" condim="1"/></contact>
  <worldbody><geom size="1"/></worldbody>"""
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
    ("parts", "words"),
    [
        ({"table": BOX, "part": 'type="cylinder"'}, "cylinder 'part' with the box 'table'"),
        ({"option": 'cone="elliptic"', "extra": MIXED_CONDIM}, "condim='1'.*pyramidal"),
        ({"option": 'integrator="discrete"'}, "discrete.*implicitfast"),
        ({"option": 'integrator="implicit"'}, "'implicit'.*implicitfast"),
        ({"option": 'solver="PGS"'}, "PGS.*Newton"),
        ({"flags": '<flag override="enable"/>'}, "OVERRIDE"),
        ({"extra": "<sensor><e_kinetic/></sensor>"}, "E_KINETIC"),
    ],
)
def test_what_mjx_cannot_simulate_is_refused_on_loading(parts, words):
    with pytest.raises(ModelError, match=words):
        put_model(block(**parts))


def test_what_mjx_loads_and_cannot_simulate_is_refused_on_any_engine():
    model = mjx.put_model(block(option='cone="elliptic"', extra=MIXED_CONDIM), impl="jax")
    for engine in (None, "mjx", "auto"):
        with pytest.raises(ModelError, match="condim='1'"):
            trace_rollout(model, engine=engine)
    with pytest.raises(InputError, match="from_xml_path"):
        put_model("scene.xml")


@pytest.mark.slow
def test_set_constants_matches_mj_set_const(float64):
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
    fields = {
        name: x * random.uniform(1, 2, x.shape) for name, x in read_fields(model, names).items()
    }
    fields["qpos0"][4:8] = [0.6, 0, 0.8, 0]
    fields["qpos0"][8] = 1
    result = quick_jit(lambda x: set_constants(device_model.replace(**x)))(fields)
    for name, value in fields.items():
        setattr(model, name, value)
    mujoco.mj_setConst(model, mujoco.MjData(model))
    expected = jax.tree.leaves(mjx.put_model(model, impl="jax"))
    for (path, got), wanted in zip(jax.tree.leaves_with_path(result), expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-9, atol=1e-12, err_msg=str(path))


@pytest.mark.slow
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
        return final_state_in_c(compiled(x), {"qvel": qvel}, STEPS)[-len(qvel) :]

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
            return rollout(set_constants(changed), no_control, **options).qvel[-1]

        # Differentiating triples the time to compile, so float32 alone does it.
        def both(x):
            return (last_velocity(x), None) if x64 else jax.jvp(last_velocity, [x], [jnp.ones(())])

        values, derivatives = quick_jit(jax.vmap(both))(jnp.array([0, 0.03]))
    np.testing.assert_allclose(values, [through_c(0), through_c(0.03)], atol=1e-7 if x64 else 1e-4)
    if not x64:
        expected = (through_c(0.03 + 1e-6) - through_c(0.03 - 1e-6)) / 2e-6
        np.testing.assert_allclose(derivatives[1], expected, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("engine", [None, "fused"])
def test_an_actuators_armature_and_damping_act_through_its_gear(engine):
    drives = """<actuator><motor joint="a" gear="5" armature=".002" damping=".01 .02 .001"/>
      <motor tendon="belt" gear="2" armature=".01" damping=".03"/></actuator></mujoco>"""
    xml = ARM.replace("</mujoco>", ARM_TENDON.replace("<fixed", '<fixed name="belt"') + drives)
    with jax.enable_x64(False):
        model, device_model = load(xml.replace('name="b"', 'name="b" range="-9 -.1"'))
        gear = 1.5 * model.actuator_gear
        inputs = {"actuator_gear": gear, "qvel": np.array([2.0, -3]), "ctrl": np.ones(2)}

        def last_velocity(gear):
            changed = set_constants(device_model.replace(actuator_gear=gear))
            options = {"qvel": inputs["qvel"], "steps": STEPS, "engine": engine}
            return rollout(changed, lambda *_: inputs["ctrl"], **options).qvel[-1]

        found = quick_jit(last_velocity)(gear)
    np.testing.assert_allclose(found, final_state_in_c(model, inputs, STEPS)[2:], rtol=1e-4)
