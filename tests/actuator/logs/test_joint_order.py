"""Joints that a log names are put in the robot's order."""

import numpy as np
import pytest

from mjx_insert import InputError
from mjx_insert.actuator.robots import match_joints, robot_xml
from tests.actuator.logs.support import QPOS, QVEL, TIME, assert_motion, column_map, table, with_row

UR = ["shoulder_pan", "shoulder_lift", "elbow", "wrist_1", "wrist_2", "wrist_3"]
LEG = ["hip", "thigh", "knee", "knee_roll", "ankle", "toe"]
ROS_MAP = column_map(
    time='columns = "%time", unit = "s"',
    position='columns = "field.position#", unit = "rad"',
    velocity='columns = "field.velocity#", unit = "rad/s"',
    effort='columns = "field.effort#", unit = "Nm"',
)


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
    assert_motion(*match_joints(arm(own), match_joints(arm(own), [log])))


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
        assert_motion(*match_joints(arm(LEG), [read(text, column_map(**columns))]))
    assert_motion(*match_joints(arm("abcdef"), [read(text, column_map(**listed))]))
    with pytest.raises(InputError, match=r"named .*knee.*robot's are named a, b.*order is unknown"):
        match_joints(arm("abcdef"), [read(text, ROS_MAP)])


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
    assert_motion(*match_joints(arm(names), [read(with_row(text, "time", *sorted(names) * 3))]))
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
    assert_motion(*match_joints(arm(names), [read(table(**columns), column_map(**changes))]))
