"""A log's values keep their meaning: broken titles, markers, joints by name, and the wrong arm."""

import dataclasses

import mujoco
import numpy as np
import pytest

from mjx_insert import InputError, actuator
from mjx_insert.actuator.logs.reading import Log
from mjx_insert.actuator.robots import logs_for, robot_xml
from mjx_insert.actuator.training import folder as fit_folder
from mjx_insert.actuator.training import scoring
from tests.actuator.logs.test_logs import (
    PLAIN,
    QPOS,
    QVEL,
    SAVED,
    TIME,
    assert_motion,
    column_map,
    needs_logs,
    read,  # noqa: F401
    read_saved,
    retitled,
    table,
    with_row,
)
from tests.support import FIXTURES, SHARED

# ruff: noqa: F811

UR = ["shoulder_pan", "shoulder_lift", "elbow", "wrist_1", "wrist_2", "wrist_3"]
LEG = ["hip", "thigh", "knee", "knee_roll", "ankle", "toe"]
MILLI = table(t=TIME, q=QPOS, qd=QVEL, tau=-1000 * QPOS)
ROS_MAP = column_map(
    time='columns = "%time", unit = "s"',
    position='columns = "field.position#", unit = "rad"',
    velocity='columns = "field.velocity#", unit = "rad/s"',
    effort='columns = "field.effort#", unit = "Nm"',
)


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize(
    "text",
    [
        retitled(MILLI, tau='"tau{}\n[mNm]"'),
        retitled(MILLI, t='"t\n(s)"', q='"q{}\n\nrad"', tau='"tau{}\nmN\nm"'),
        with_row(MILLI, "s", *["rad"] * 6, *["rad/s"] * 6, *['"mN\nm"'] * 6),
        '"Run 7\nof the ""left"" arm"\n' + PLAIN,
        'A 5" wheel\nand a 3" one\n' + PLAIN,
        PLAIN.replace("\n", ',"two\n0.5 lines"\n'),
    ],
    ids=range(6),
)
def test_a_quoted_cell_may_have_line_breaks(read, text, separator, line_end):
    assert_motion(read(text.replace(",", separator).replace("\n", line_end)))


@pytest.mark.parametrize("name", ["unit_on_second_line", "force_of_minus_999", "joints_by_name"])
def test_a_log_that_was_once_misread_holds_the_clean_motion(name):
    (log,) = logs_for(robot_xml("ur5e", []), [read_saved(f"misread/{name}")])
    clean = np.loadtxt(SAVED / "misread" / "clean.csv", delimiter=",", skiprows=1)
    found = [log.time, *(log.channels[x] for x in ("position", "velocity", "effort"))]
    np.testing.assert_allclose(np.column_stack(found), clean, atol=1e-5)


def test_a_message_counts_the_lines_of_a_broken_title(read):
    with pytest.raises(InputError, match="line 8 has 'soon' under t"):
        read(retitled(PLAIN, t='"t\n[s]"').replace("0.050000000,", "soon,"))


def test_minus_999_is_a_force_unless_the_layout_or_the_map_makes_it_a_marker(read):
    force = read_saved("misread/force_of_minus_999").channels["force"][:, 0]
    np.testing.assert_allclose(force, -0.001 * (990 + np.arange(len(force)) % 20))
    values = np.where(TIME < 1, -999.0, 2.0)
    text = table(t=TIME, q=QPOS, qd=QVEL, tau=QPOS, fx=values, fy=values, fz=values)
    columns = 'columns = ["fx", "fy", "fz"], unit = "N"'
    rtde = table(timestamp=TIME, actual_q_=QPOS, actual_TCP_force_=np.outer(values, np.ones(6)))
    for found in (
        read(text).channels["force"],
        read(text, column_map(force=columns)).channels["force"],
        read(rtde).channels["force_estimate"],
    ):
        np.testing.assert_array_equal(found[:, 0], values)
    marked = read(text, column_map(force=columns + ", missing = -999")).channels["force"]
    np.testing.assert_array_equal(np.isnan(marked[:, 0]), TIME < 1)
    with pytest.raises(InputError, match=r"force\.missing is 'none'"):
        read(text, column_map(force=columns + ', missing = "none"'))


def ros_table(names, orders):
    """Return what `rostopic echo -p` writes, with the joints of each row in the order given."""
    fields = ("name", "position", "velocity", "effort")
    lines = [["%time", *(f"field.{x}{i}" for x in fields for i in range(len(names)))]]
    extra = [(0, 0), (0, len(names) - 6)]
    values = [np.pad(each, extra, constant_values=0.02) for each in (QPOS, QVEL, -QPOS)]
    for row, order in enumerate(orders):
        numbers = [f"{x:.9f}" for each in values for x in each[row, order]]
        lines.append([f"{TIME[row]:.2f}", *(names[index] for index in order), *numbers])
    return "".join(",".join(line) + "\n" for line in lines)


def shuffled(count, seed, each_row=False):
    random = np.random.default_rng(seed)
    first = random.permutation(count)
    return [random.permutation(count) if each_row else first for _ in TIME]


@pytest.fixture
def arm(tmp_path):
    """Return a function from the names of six joints to the MJCF that a model would keep."""

    def arm(names):
        links = "".join(f'<body pos="0 0 .1"><joint name="{x}"/><geom size=".02"/>' for x in names)
        file = tmp_path / "arm.xml"
        file.write_text(f"<mujoco><worldbody>{links}{'</body>' * 6}</worldbody></mujoco>")
        return robot_xml(file, [])

    return arm


@pytest.mark.parametrize("each_row", [False, True])
@pytest.mark.parametrize(
    ("logged", "own"),
    [
        ([f"{x}_joint" for x in UR], UR),
        ([f"left_{x}_joint" for x in UR] + ["finger_joint"], UR),
        ([f"{x}_joint" for x in UR], [f"j{i}" for i in range(6)]),
        (LEG, [f"robot/{x.title()}_Joint" for x in LEG]),
        ([f"arm_{x}" for x in LEG] + ["gripper"], LEG),
        ([f"joint_{i}" for i in range(7, 13)], LEG),
        ([f"panda_joint{i}" for i in range(1, 7)] + ["panda_finger_joint1"], "123456"),
        (list("654321"), list("654321")),
    ],
    ids=range(8),
)
def test_joints_that_the_rows_name_meet_a_robot_in_its_order(read, arm, logged, own, each_row):
    log = read(ros_table(logged, shuffled(len(logged), 1, each_row)), ROS_MAP)
    assert_motion(*logs_for(arm(own), logs_for(arm(own), [log])))


def test_a_map_that_lists_or_numbers_the_columns_still_follows_the_names(read, arm):
    order = shuffled(6, 2)
    text = ros_table(LEG, order)
    channels = {"position": "rad", "velocity": "rad/s", "effort": "Nm"}
    listed = {"time": 'columns = "%time", unit = "s"'}
    placed = {"time": 'columns = 1, unit = "s"'}
    for block, (name, unit) in enumerate(channels.items()):
        titles = [f"field.{name}{i}" for i in np.argsort(order[0])]
        listed[name] = f'columns = {titles}, unit = "{unit}"'
        placed[name] = f'columns = {[8 + 6 * block + i for i in range(6)]}, unit = "{unit}"'
    for columns in (listed, placed):
        assert_motion(*logs_for(arm(LEG), [read(text, column_map(**columns))]))
    assert_motion(*logs_for(arm("abcdef"), [read(text, column_map(**listed))]))
    with pytest.raises(InputError, match=r"named .*knee.*robot's are named a, b.*order is unknown"):
        logs_for(arm("abcdef"), [read(text, ROS_MAP)])


@pytest.mark.parametrize(
    ("old", "new"), [("elbow", ""), ("wrist_1", "wrist_2"), ("field.name3", "other")]
)
def test_rows_that_do_not_name_each_joint_are_refused(read, old, new):
    with pytest.raises(InputError, match="its rows name"):
        read(ros_table(UR, shuffled(6, 3)).replace(old, new), ROS_MAP)


def test_a_row_about_other_joints_is_left_out(read, caplog):
    lines = ros_table(UR, shuffled(6, 3)).splitlines(keepends=True)
    lines[1] = lines[1].replace("elbow", "finger")
    log = read("".join(lines), ROS_MAP)
    np.testing.assert_allclose(log.channels["position"], QPOS[1:], atol=1e-9)
    assert "left out (1)" in caplog.text


@pytest.mark.parametrize("names", [UR, LEG])
def test_joints_that_the_header_names_meet_a_robot_in_its_order(read, arm, names):
    order = np.argsort(names)
    text = table(t=TIME, q=QPOS[:, order], qd=QVEL[:, order], tau=-QPOS[:, order])
    assert_motion(*logs_for(arm(names), [read(with_row(text, "time", *sorted(names) * 3))]))
    columns = {"t": TIME}
    changes = {}
    for channel, unit, values, each in [
        ("position", "rad", QPOS, order),
        ("velocity", "rad/s", QVEL, order[::-1]),
        ("effort", "Nm", -QPOS, order),
    ]:
        own = {f"/joint_states/{names[i]}_joint/{channel}": values[:, i] for i in each}
        columns |= own
        changes[channel] = f'columns = {list(own)}, unit = "{unit}"'
    assert_motion(*logs_for(arm(names), [read(table(**columns), column_map(**changes))]))


class AcceptedError(Exception):
    """The logs were accepted, and training would now begin."""


@pytest.fixture
def fit(tmp_path, monkeypatch):
    """Return a function that gives the model with which a fit would begin."""

    def stop(start, *_):
        raise AcceptedError(start.model)

    def fit(logs, robot, **options):
        with pytest.raises(AcceptedError) as stopped:
            actuator.fit(logs, robot, tmp_path / "out", **options)
        return stopped.value.args[0]

    monkeypatch.setattr(fit_folder, "learn", stop)
    monkeypatch.setattr(fit_folder, "make_replay", lambda *_: None)
    return fit


def driven(robot):
    """Return a log of an arm with friction and rotors, from C MuJoCo's inverse dynamics."""
    model = mujoco.MjModel.from_xml_string(robot_xml(robot, []))
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONSTRAINT
    data = mujoco.MjData(model)
    time = np.arange(800) * 0.01
    rates = np.linspace(1, 2, 6)
    wave = 0.5 * np.sin(np.outer(time, rates))
    qpos = wave + np.radians([0, -50, 60, -90, -90, 0])
    qvel = 0.5 * rates * np.cos(np.outer(time, rates))
    torques = []
    for data.qpos, data.qvel, data.qacc in zip(qpos, qvel, -(rates**2) * wave, strict=True):
        mujoco.mj_inverse(model, data)
        torques.append(data.qfrc_inverse + 2 * np.sign(data.qvel) + 3 * data.qvel)
    return Log(
        f"{robot}.csv", time, {"position": qpos, "velocity": qvel, "effort": np.array(torques)}
    )


def rescaled(log, factor, **changes):
    channels = log.channels | {"effort": factor * log.channels["effort"]}
    return dataclasses.replace(log, channels=channels, **changes)


@pytest.mark.parametrize(
    ("recorded", "given", "factor", "unit", "arm"),
    [
        ("ur3", "ur10e", 1, "Nm", "lighter"),
        ("ur3e", "ur5e", -1, "Nm", "lighter"),
        ("ur10e", "ur3", 1, "Nm", "heavier"),
        ("ur5e", "ur5e", 1000, "Nm", "heavier"),
        ("ur3e", "ur10e", 1 / 11, "A", "lighter"),
    ],
)
def test_a_fit_refuses_the_log_of_another_arm(tmp_path, recorded, given, factor, unit, arm):
    log = rescaled(driven(recorded), factor, effort_unit=unit)
    with pytest.raises(InputError, match=rf"{recorded}\.csv: on joint 1, .* a {arm} arm"):
        actuator.fit(log, given, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_model_takes_its_own_arms_log_and_refuses_that_of_another(fit, tmp_path):
    model = fit(rescaled(driven("ur5e"), 0.7), "ur5e")
    assert scoring.measure_logs(model, [driven("ur5")])
    for work in (actuator.evaluate, lambda *both: actuator.adapt(*both, tmp_path / "new")):
        with pytest.raises(InputError, match=r"ur3\.csv: .* a lighter arm"):
            work(model, driven("ur3"))


def test_a_short_log_gets_no_tool_that_its_torques_could_not_carry(fit):
    model = fit(SAVED / "misread" / "clean.csv", "ur5e", step_ms=1)
    assert model.robot == robot_xml("ur5e", [])


@pytest.mark.parametrize("robot", ["ur5e", FIXTURES / "release_8a7ea2c/begun/defaults.toml"])
def test_a_fit_of_joint_targets_has_the_makers_rotors(fit, robot):
    log = driven("ur5e")
    position, velocity, _ = log.channels.values()
    channels = {"position": position, "velocity": velocity, "goal": position + 0.03 * velocity}
    model = fit(dataclasses.replace(log, channels=channels), robot)
    np.testing.assert_allclose(model.motor.drive.armature, [1.88] * 3 + [0.21] * 3)


@needs_logs
@pytest.mark.parametrize("name", ["id1", "id2", "2019-11-27-11-55-35"])
def test_a_real_ur3_is_no_ur10e(tmp_path, name):
    with pytest.raises(InputError, match="a lighter arm"):
        actuator.fit(SHARED / "logs" / "ur3_aspectum" / f"{name}.csv", "ur10e", tmp_path / "out")
