"""A model that would not be simulated as in C MuJoCo is refused by name, unless MJX was chosen."""

import warnings

import jax
import mujoco
import pytest

from mjx_insert import DifferenceWarning, EngineError, ModelError, forward, put_model, step
from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.differences import grazing_geoms, mjx_differences, refuse_or_warn
from tests.physics.support import BOX, block, trace_rollout

PID = """<extension><plugin plugin="mujoco.pid"><instance name="pid"><config key="kp" value="4"/>
  </instance></plugin></extension><actuator><plugin joint="lift" instance="pid"/></actuator>"""
ROPE = """<worldbody><site name="hook" pos="0 0 1"/></worldbody>
  <tendon><spatial><site site="hook"/><site site="pad"/></spatial></tendon>"""
VISIBLE = [
    ({"table": BOX, "part": BOX}, "the box 'table' with the box 'part'"),
    ({"table": BOX, "part": 'type="capsule" margin=".004"'}, "capsule 'part' with the box.*margin"),
    ({"table": 'type="cylinder"', "part": 'type="capsule"'}, "capsule 'part' with the cylinder"),
    ({"table": 'surfacevel="1 0 0 0 0 0"'}, "surfacevel"),
    ({"option": 'iterations="2"'}, "iterations='2'"),
    ({"flags": '<flag sleep="enable"/>'}, "sleep"),
    ({"extra": '<actuator><motor joint="lift" delay=".01" nsample="9"/></actuator>'}, "delay"),
    ({"extra": '<custom><numeric name="max_contact_points" data="1"/></custom>'}, "max_cont"),
]
IN_THE_NUMBERS = [
    ({"option": 'density="1"', "part": 'fluidshape="ellipsoid"'}, "fluidshape"),
    ({"joint": 'range="0 .1" margin=".06"'}, "twice its margin"),
    ({"part": 'solimp=".9 .5 .001"'}, "geom_solimp that falls"),
    ({"part": 'solimp=".5 .9 0"'}, "geom_solimp with no width"),
    ({"joint": 'range="0 1" solreflimit=".1 -1"'}, "jnt_solref"),
    ({"part": 'friction="0" priority="1"'}, "almost no friction"),
    ({"option": 'fricmix="min"', "part": 'friction="0"'}, "almost no friction"),
    ({"table": 'type="plane" pos="0 0 -.05"', "joint": 'axis="1 0 0"'}, "exactly on a plane"),
]
DROPPED = [
    ({"part": 'adhesion="5"'}, "adhesion"),
    ({"option": 'noslip_iterations="3"'}, "noslip_iterations"),
    ({"extra": PID}, "plugins"),
]


@pytest.mark.parametrize(("parts", "words"), VISIBLE + IN_THE_NUMBERS + DROPPED)
def test_a_difference_is_refused_by_every_function_and_warned_of_once_if_accepted(parts, words):
    model = put_model(block(str(parts).replace('"', "").replace("<", ""), **parts))
    data = jax.eval_shape(lambda: mjx.make_data(model, impl="jax"))
    for call in (step, forward, lambda given, _: trace_rollout(given)):
        with pytest.raises(ModelError, match=f'{words}.*engine="mjx"'):
            call(model, data)
        with pytest.raises(ModelError, match=words):
            jax.eval_shape(call, model, data)  # every number is traced
    with pytest.warns(DifferenceWarning, match=words):
        refuse_or_warn(model, mjx_differences(model), accepted=True)
    with warnings.catch_warnings(action="error"):
        refuse_or_warn(model, mjx_differences(model), accepted=True)


@pytest.mark.parametrize(("parts", "words"), VISIBLE + IN_THE_NUMBERS)
def test_a_model_from_mjx_put_model_is_checked_too(parts, words):
    with pytest.raises(ModelError, match=words):
        trace_rollout(mjx.put_model(block(**parts), impl="jax"))


@pytest.mark.parametrize("engine", ["auto", "fused"])
def test_only_the_engine_mjx_accepts_a_difference(engine):
    with pytest.raises(ModelError, match="adhesion"):
        trace_rollout(put_model(block(part='adhesion="5"')), engine=engine)


@pytest.mark.slow
def test_the_engine_mjx_runs_a_model_that_differs():
    model = put_model(block("accepted", option='noslip_iterations="3"'))
    with pytest.warns(DifferenceWarning, match="noslip"):
        assert trace_rollout(model, engine="mjx").qpos.shape == (2, 1)
    data = mjx.make_data(model, impl="jax")
    assert jax.eval_shape(lambda: step(model, data, engine="mjx")).qpos.shape == (1,)
    with pytest.raises(EngineError, match="no engine 'fused'"):
        step(model, data, engine="fused")


@pytest.mark.parametrize(
    "parts",
    [
        {},
        {"option": 'cone="elliptic"', "table": 'condim="1"', "part": 'condim="1"'},
        {"option": 'iterations="1" noslip_iterations="3"', "flags": '<flag contact="disable"/>'},
        {"flags": '<flag energy="enable" fwdinv="enable"/>'},
        {"table": 'friction="0"'},
        {"table": 'type="plane" pos="0 0 -.05"', "joint": 'axis="1 0 0"', "part": 'type="capsule"'},
    ],
)
def test_a_feature_that_changes_no_motion_is_taken(parts):
    host = block(**parts)
    flags = host.opt.enableflags
    assert list(mjx_differences(put_model(host))) == []
    assert host.opt.enableflags == flags


def test_a_number_that_is_mended_after_loading_is_taken():
    model = put_model(block(part='solimp=".9 .5 .001"'))
    assert list(mjx_differences(model.replace(geom_solimp=block().geom_solimp))) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sensor", "parts", "words"),
    [
        ('<rangefinder name="lidar" camera="eye"/>', {}, "'lidar' is a rangefinder on a camera"),
        (
            '<camprojection site="pad" camera="eye"/>',
            {"camera": 'projection="orthographic"'},
            "pin",
        ),
        ('<force site="pad"/>', {"extra": ROPE}, "spatial tendon"),
        ('<contact data="force"/>', {"table": 'type="plane"', "part": BOX}, "reduce='mindist'"),
    ],
)
def test_a_sensor_that_differs_is_refused_only_where_it_can_be_read(sensor, parts, words):
    extra = f"{parts.get('extra', '')}<sensor>{sensor}</sensor>"
    model = put_model(block(**parts | {"extra": extra}))
    data = mjx.make_data(model, impl="jax")
    with pytest.raises(ModelError, match=words):
        forward(model, data)
    with pytest.raises(ModelError, match=words):
        trace_rollout(model, record=lambda data: data.sensordata[0])
    assert trace_rollout(model, record=lambda data: data.site_xpos[0]).recorded.shape == (2, 3)


@pytest.mark.parametrize(("height", "axis", "geoms"), [(0.6, 0, [1]), (0.601, 0, []), (0.6, 1, [])])
def test_a_geom_that_is_held_exactly_on_a_plane_is_found(height, axis, geoms):
    xml = f"""<mujoco><worldbody><geom type="plane" size="1 1 1" pos="0 0 .1"/>
    <body pos="0 0 {height}" euler="0 0 30"><joint type="slide" axis="1 0 {axis}"/><joint/>
    <geom size=".5" pos=".2 0 0"/></body></worldbody></mujoco>"""
    model = mjx.put_model(mujoco.MjModel.from_xml_string(xml), impl="jax")
    assert grazing_geoms(model) == geoms
