"""Whatever the user docs and the examples of release 8a7ea2c show is still there.

`fixtures/release_8a7ea2c/programs` has that release's examples and the Python of its docs. The
tables below list what the docs' prose adds. A name that is in neither is free to change. The JSON
keys of a search and of a co-design are held by the fixtures of `storage/test_migrations.py`.
"""

import ast
import contextlib
import dataclasses
import inspect
import io
import pkgutil
import re
import sys
import typing

import jax
import pytest

import mjx_insert
from mjx_insert import actuator, cli
from tests.support import FIXTURES

RELEASE = FIXTURES / "release_8a7ea2c"
PACKAGES = {
    "mjx_insert": "mjx_insert",
    "actuator": "mjx_insert.actuator",
    "codesign": "mjx_insert.codesign",
    "ur": "mjx_insert.ur",
}

TRAINING = "seed updates resume start_from engine extra_terms on_progress"
FITTING = "columns seed updates resume engine contact_n force_delay_ms"
# Each callable's positional parameters in order, and after the star those that are given by name.
PARAMETERS = {
    "load_cell": "",
    "load_controller": "run * generated",
    "load_flax_controller": "run",
    "export": "run out * prefix",
    "rollout": "model policy qpos qvel steps * data policy_state stack_policy_state noise substeps "
    "scheme remat forces fuse_forces engine adjoint record",
    "Noise": "key qpos qvel",
    "put_model": "",
    "step": "model data",
    "forward": "model data",
    "set_constants": "model",
    "fuse": "",
    "train": f"cell out * {TRAINING}",
    "train_seeds": f"cell out seeds * {TRAINING.removeprefix('seed ')}",
    "fastest": "cell out",
    "LossTerm": "weight function",
    "make_environment": "cell engine",
    "Environment.command": "self state outputs",
    "Environment.controller": "self policy * outputs",
    "Controller.__call__": "self qpos qvel target_pos target_vel time target_yaw",
    "evaluate": "run * episodes",
    "score_controller": "cell controller * episodes",
    "Score.summary": "self * advice",
    "sweep": "run name",
    "write_report": "run",
    "draw_cell": "source out",
    "minimize": "objective params out * updates batch learning_rate optimizer seed resume "
    "on_progress",
    "codesign.optimize": "task out * cell",
    "codesign.Task": "* name scene parts parameters cages loss error unit intervals substeps "
    "updates draw batch plain practice goal collide stiffness clip jitter softest",
    "codesign.Part": "* pieces",
    "codesign.VariedTrial": "* friction slack",
    "codesign.lattice_cage": "",
    "codesign.embody": "rig design",
    "actuator.read_log": "file columns",
    "actuator.load_model": "",
    "actuator.fit": f"* commands size step_ms site {FITTING}",
    "actuator.adapt": f"* {FITTING}",
    "actuator.evaluate": "* columns payload contact_n force_delay_ms",
    "actuator.predict": "* columns payload",
    "actuator.Stream": "* payload",
    "ur.run": "* cycles installation tracker interrupt",
    "ur.commission": "cell robot out * interrupt",
    "ur.Installation": "* late_ms",
    "ur.Seat": "* velocity yaw",
    "ur.Simulator": "",
}
MEMBERS = {
    "Controller": "reset interface control_step duration release_time cycle_time status",
    "Trajectory": "qpos qvel ctrl policy_state kept recorded",
    "Attempt": "trajectory seated step tip seat frames yaw_error holding contact_force episode arm "
    "cell workcell",
    "Attempt:tip": "position axis velocity angular_velocity",
    "Attempt:arm": "joint_range speed_limit torque_limit",
    "Environment": "reset step steps interface torque_limit observation_size",
    "Score": "passed failures figures episodes advice summary",
    "fastest:return": "best stopped_by tries bound_ms",
    "write_report:return": "file score warning",
    "draw_cell:return": "file problem warning",
    "load_flax_controller:return": "initial_memory step",
    "codesign.Motion": "joints sites ctrl",
    "actuator.Stream": "carry reset",
    "actuator.Stream.__call__:return": "torque force contact health",
    "actuator.load_model:return": "step channels uncertainty",
    "ur.Outcome": "cycles stop",
    "ur.Reading": "time encoder following",
}
BASES = {
    "InputError": (mjx_insert.MjxInsertError, ValueError),
    "CellError": (mjx_insert.InputError,),
    "EngineError": (mjx_insert.InputError,),
    "RobotError": (mjx_insert.InputError,),
    "RunError": (mjx_insert.InputError,),
    "GradientError": (mjx_insert.MjxInsertError,),
    "StopError": (mjx_insert.MjxInsertError,),
    "TrainingError": (mjx_insert.MjxInsertError,),
    "DifferenceWarning": (Warning,),
}

RESUMING = "out seed updates resume"
WIRING = (
    "robot json yes camera exposure-ms encoder counts-per-mm encoder-bits gripper-output "
    "gripper-inverted ready-input lookahead-ms gain late-ms"
)
LABELS = "columns contact-n force-delay-ms"
FLAGS = {
    "init": "",
    "show": "out",
    "train": f"{RESUMING} engine from seeds coordinator processes process-id slurm join-timeout",
    "evaluate": "episodes seed json sweep values",
    "report": "out episodes",
    "fastest": f"{RESUMING} engine json",
    "commission": f"out {WIRING}",
    "run": f"cycles record {WIRING}",
    "simulate": "host cycles seed json view clock polyscope fault fault-at",
    "export": "out prefix",
    "codesign": f"{RESUMING} cell json",
    "actuator fit": f"{RESUMING} {LABELS} robot engine validate commands size site step-ms",
    "actuator adapt": f"out {LABELS}",
    "actuator evaluate": f"{LABELS} json payload",
    "actuator predict": "columns payload",
}
CELL_KEYS = {
    "robot": "model interface mount actuator calibration flange speed_limit_deg_s torque_limit_nm "
    "tool_speed_limit_mm_s home_deg start_noise_deg armature_kg_m2 stiffness_nm_rad "
    "viscous_friction_nm_s_rad",
    "tool": "mass_kg center_of_mass_mm length_mm",
    "bottle": "diameter_mm size_mm corner_radius_mm height_mm mass_kg",
    "socket": "position_mm spread_mm yaw_deg clearance_mm depth_mm chamfer_mm lead_in wall_mm",
    "motion": "steps step_ms",
    "conveyor": "direction speed_mm_s acceleration_mm_s2 ripple",
    "cycle": "release_ms return_ms retreat_mm jaw_clearance_mm",
    "servo": "lag_ms bandwidth_hz",
    "camera": "rate_hz dropout",
    "obstacles": "shape position_mm size_mm diameter_mm height_mm rotation_deg name",
    "imperfections": "torque_gain joint_friction payload_kg armature stiffness delay_ms "
    "delay_steps joint_speed_noise_deg_s target_noise_mm target_yaw_noise_deg "
    "target_speed_noise_mm_s target_offset_mm grasp_offset_mm",
    "tolerances": "error_mm yaw_deg seated touch force_n",
    "training": "recipe seed updates extra_rounds batch learning_rate hidden_units inputs scheme "
    "state_noise_deg_s contact command_noise speed_share",
    "loss": "goal_position goal_tilt goal_velocity goal_yaw start_state smoothness socket belt "
    "self_collision obstacle contact_force landing_speed joint_range joint_speed ride retreat home "
    "tool_speed torque",
}
SPREADS = (
    "error_mm tilt_deg slip_mm_s peak_force_n peak_joint_speed_deg_s peak_tool_speed_mm_s "
    "peak_torque_nm joint_speed_share torque_share jerk_rad_s3 yaw_deg ride_error_mm "
    "retreat_stray_mm home_error_deg home_speed_deg_s"
)
RATES = (
    "seated touched failed range_exceeded speed_exceeded tool_speed_exceeded struck_belt "
    "struck_self struck_obstacle inserted cleared returned complete"
)


def public(path):
    """Return what a name such as "ur.run" stands for. A suffix ":x" gives the type of its x."""
    name, _, annotated = path.partition(":")
    thing = pkgutil.resolve_name(f"mjx_insert:{name}")
    return typing.get_type_hints(thing)[annotated] if annotated else thing


def missing(names, present):
    return sorted(set(names.split()) - set(present))


def members(kind):
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    return [*dir(kind), *(field.name for field in fields)]


def package_attribute(node):
    """Return the value of an expression such as `mjx_insert.Status.OK`, or None for any other."""
    if not isinstance(node, ast.Attribute):
        return None
    first, _, rest = ast.unparse(node).partition(".")
    if first not in PACKAGES or not re.fullmatch(r"[\w.]+", rest):
        return None
    return pkgutil.resolve_name(f"{PACKAGES[first]}:{rest}")


@pytest.mark.parametrize("file", sorted((RELEASE / "programs").iterdir()), ids=lambda x: x.stem)
def test_every_name_in_a_released_program_exists_and_every_call_binds(file):
    nodes = list(ast.walk(ast.parse(file.read_text())))
    assert [node for node in nodes if package_attribute(node) is not None]
    for node in nodes:
        if isinstance(node, ast.Call) and (function := package_attribute(node.func)):
            keywords = {keyword.arg: keyword.value for keyword in node.keywords}
            inspect.signature(function).bind(*node.args, **keywords)


@pytest.mark.parametrize("path", PARAMETERS)
def test_a_callable_keeps_its_documented_parameters(path):
    by_position, _, by_name = PARAMETERS[path].partition("*")
    signature = inspect.signature(public(path))
    names = by_position.split()
    bound = signature.bind_partial(*names, **dict.fromkeys(by_name.split()))
    assert list(bound.arguments)[: len(names)] == names


@pytest.mark.parametrize("path", MEMBERS)
def test_a_type_keeps_its_documented_members(path):
    assert missing(MEMBERS[path], members(public(path))) == []


@pytest.mark.parametrize("name", BASES)
def test_an_error_keeps_its_base_classes(name):
    assert all(issubclass(public(name), base) for base in BASES[name])


def test_a_status_keeps_its_code():
    names = ["OK", "BAD_INPUT", "STATE_OUTSIDE", "TARGET_OUTSIDE", "PAST_HORIZON", "OUT_OF_STEP"]
    assert [mjx_insert.Status[name] for name in names] == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("command", FLAGS)
def test_a_command_keeps_its_flags(command, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["mjx-insert", *command.split(), "--help"])
    monkeypatch.setenv("COLUMNS", "200")
    text = io.StringIO()
    with contextlib.redirect_stdout(text), pytest.raises(SystemExit) as stop:
        cli.main()
    assert stop.value.code == 0
    assert missing(FLAGS[command], re.findall(r"(?m)^\W*--([a-z][a-z-]*)", text.getvalue())) == []


@pytest.mark.parametrize("table", CELL_KEYS)
def test_a_table_of_a_cell_keeps_its_keys(table):
    annotation = mjx_insert.Cell.model_fields[table].annotation
    kind, *_ = typing.get_args(annotation) or [annotation]
    assert missing(CELL_KEYS[table], kind.model_fields) == []


@pytest.fixture(scope="module")
def score():
    return mjx_insert.evaluate("factory", episodes=1)


@pytest.mark.slow
def test_a_score_keeps_its_keys_and_its_fields(score):
    summary = score.summary()
    keys = "format episodes seed passed failures cycle_s bottles_per_minute"
    assert missing(keys, summary) == []
    for name in SPREADS.split():
        assert missing("mean std worst", summary[name]) == []
    for name in RATES.split():
        assert missing("count rate interval_95", summary[name]) == []
    assert missing(f"{SPREADS} {RATES}", dir(score.figures)) == []
    fields = "qpos target_pos target_vel target_yaw target_at velocity_at"
    assert missing(fields, dir(score.episodes)) == []


@pytest.mark.slow
def test_a_sweep_keeps_its_keys(score):
    sweep = mjx_insert.sweep("factory", "delay_ms", [8], episodes=1)
    assert missing("name trained passed fails_from fails_below points", sweep) == []
    assert sweep["points"][0].keys() >= {"value", "trained", *score.summary(advice=False)}


@pytest.mark.slow
def test_a_state_of_an_environment_keeps_its_fields():
    state = jax.eval_shape(mjx_insert.make_environment("conveyor").reset, jax.random.key(0))
    assert missing("observation cost goal_cost done step error_mm qpos qvel", dir(state)) == []


@pytest.mark.slow
def test_the_score_of_an_actuator_model_keeps_its_keys(quick_compiles):
    model = actuator.load_model(RELEASE / "half_fitted" / "best.npz")
    figures = actuator.evaluate(model, FIXTURES / "release_0.1" / "swing.csv")
    for key in ("pose_error_deg", "pose_error_500_deg"):
        assert missing(f"{key} baseline_{key} baselines_{key}", figures) == []
