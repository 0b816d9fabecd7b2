"""A run folder's refusals, and starts from another run's controller."""

import numpy as np
import pytest

from mjx_insert import InputError, RunError, evaluate, load_cell, load_controller, train
from mjx_insert.cell.episodes import sample_episodes
from mjx_insert.cell.file.reading import read_cell
from mjx_insert.cell.loading import find_cell
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.controller.features import Observation
from mjx_insert.controller.policy import Policy, act, initial_memory, input_size
from mjx_insert.controller.runtime import Controller
from mjx_insert.geometry.kinematics import forward_kinematics, joint_axes, tool_heading
from mjx_insert.insertion.task.policy_config import make_config
from mjx_insert.insertion.training.envelope import unmeasured_controller
from mjx_insert.insertion.training.run_folder import lock_run, rescaled_networks, warm_start_cell
from mjx_insert.storage import runs
from tests.support import changed, cli, variant

ROUND = {
    "bottle": {"size_mm": None, "corner_radius_mm": None, "diameter_mm": 40},
    "socket": {"yaw_deg": None},
}
OVAL = {
    "bottle": {"size_mm": [55, 30], "corner_radius_mm": 15, "diameter_mm": None},
    "socket": {"yaw_deg": [60, 120]},
}


def snapshot(folder):
    return {
        file: file.read_bytes()
        for file in folder.rglob("*")
        if file.is_file() and file.name != ".lock"
    }


@pytest.mark.slow
def test_nothing_is_overwritten(cell, run_copy):
    before = snapshot(run_copy)
    with pytest.raises(RunError, match=r"already holds a run.*resume option"):
        train(cell, run_copy)
    with pytest.raises(RunError, match=r"training\.seed was 0 and is now 3"):
        train(cell, run_copy, resume=True, seed=3)
    with pytest.raises(RunError, match=r"socket\.depth_mm was 30\.0 and is now 25\.0"):
        train(changed(cell, socket={"depth_mm": 25}), run_copy, resume=True)
    for taken in (run_copy.parent, run_copy / runs.CELL):
        with pytest.raises(RunError, match="is not a run"):
            train(cell, taken, resume=True)
    with pytest.raises(RunError, match="Cannot write"):
        train(cell, run_copy / runs.CELL / "below")
    train(cell, run_copy, resume=True)
    assert snapshot(run_copy) == before


@pytest.mark.slow
def test_two_trainings_cannot_share_a_folder(cell, tmp_path):
    with lock_run(tmp_path, make_workcell(cell), {}, resume=False):
        result = cli("train", "conveyor", "--out", tmp_path, "--resume")
    assert result.returncode == 2
    assert "Another training" in result.stderr


@pytest.mark.parametrize("name", ["static", "line"])
def test_another_scaling_asks_for_the_same_torque(name, cell):
    old = load_controller("conveyor")
    config = make_config(variant(load_cell(name)))._replace(duration=old.config.duration)
    config = config._replace(output_gain=old.config.output_gain)
    (layers,) = rescaled_networks(old, config)
    new = Controller(config, layers, old.control_step, old.envelope)
    state = cell.home + 0.02, np.full(6, 0.1), [-0.6, -0.1, 0.17], [0, 0.1, 0], 0.05
    np.testing.assert_allclose(new(*state), old(*state), atol=1e-9)


@pytest.mark.slow
def test_a_warm_start_suits_a_new_product_at_once_and_resumes_alone(cell, run_copy, tmp_path):
    jar = changed(cell, bottle={"mass_kg": 0.3, "diameter_mm": 50})
    rows = []
    options = {"engine": "fused", "updates": 100}
    train(jar, tmp_path / "jar", start_from=run_copy, on_progress=rows.append, **options)
    assert rows[0]["error_mm"] < runs.read_metrics(run_copy)[0]["error_mm"] / 50
    assert evaluate(tmp_path / "jar", episodes=20).passed
    with pytest.raises(RunError, match="not started from that run"):
        train(jar, tmp_path / "jar", start_from="static", resume=True, **options)
    with pytest.raises(InputError, match="hidden_units"):
        warm_start_cell(variant(cell, training={"hidden_units": [8]}), load_controller("static"))


@pytest.mark.parametrize(
    ("start", "tables", "message"),
    [
        ("line", {}, "This cell has the position interface, and the run to start from does not"),
        ("factory", {"robot": {"interface": "torque"}, "servo": None}, "from has the position"),
        ("factory", {"cycle": None}, r"from has a \[cycle\], and this cell does not"),
    ],
)
def test_a_warm_start_from_another_kind_of_cell_is_refused(factory, start, tables, message):
    with pytest.raises(InputError, match=message):
        warm_start_cell(variant(factory, **tables), load_controller(start))


def test_both_networks_of_a_cycle_give_the_same_outputs_under_another_cells_scaling(factory):
    old = load_controller("factory")
    socket = {"position_mm": [-560, -200, 150]}
    cell = warm_start_cell(variant(factory, socket=socket, conveyor={"speed_mm_s": [0, 200]}), old)
    new = make_config(variant(cell))
    config = old.config._replace(center=new.center, gain=new.gain)
    assert abs(config.center - old.config.center).max() > 0.02
    layers, return_layers = rescaled_networks(old, config)
    rescaled = Controller(config, layers, old.control_step, old.envelope, return_layers)
    for time in (0.0, 0.01, 0.9, 0.91):
        state = factory.home, np.full(6, 0.1), [-0.6, -0.1, 0.14], [0, 0.1, 0], time, 1.3
        np.testing.assert_allclose(rescaled(*state), old(*state), atol=1e-9)


def random_controller(workcell):
    """A controller in which every input has a weight."""
    config = make_config(workcell)
    random = np.random.default_rng(0)
    shapes = [(input_size(config), 16), (16, 6)]
    networks = [
        [(random.normal(0, 0.05, shape), random.normal(0, 0.1, shape[1])) for shape in shapes]
        for _ in range(2 if config.cycle else 1)
    ]
    return unmeasured_controller(workcell, Policy(config, *networks))


def commands(workcell, config, networks, yaw_error):
    """The commands at the start of each network's time, for an arm that stands at its start."""
    episode = sample_episodes(workcell, 1, 0).pick(0)
    frames = forward_kinematics(config.chain, episode.qpos)
    x, y = tool_heading(workcell.arm.heading, frames)
    yaw = np.array(np.arctan2(y, x) + yaw_error)
    qvel = np.full(6, 0.1)
    upright = joint_axes(frames)[:, 2]
    qvel[-1] -= qvel @ upright / upright[-1]  # the tool does not turn about the vertical
    memory = initial_memory(config)
    sent = []
    for time in np.array([0, workcell.release_time][: len(networks)]):
        seat = episode.target_pos + time * episode.target_vel
        seen = Observation(
            episode.qpos, qvel, seat, episode.target_vel, np.array(time), yaw, episode.pick_pos
        )
        command, _ = act(Policy(config, *networks), memory, seen)
        sent.append(command)
    return np.array(sent)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["factory", "line", "conveyor"])
@pytest.mark.parametrize("shapes", [(ROUND, OVAL), (OVAL, ROUND)], ids=["to oval", "to round"])
def test_a_warm_start_on_another_shape_gives_the_same_commands_at_the_sockets_yaw(name, shapes):
    cell = read_cell(find_cell(name))
    before, after = (variant(cell, **shape) for shape in shapes)
    start = random_controller(before)
    old = start.config
    warm_start_cell(after, start)
    # The limits of a command follow from the goal poses, which differ a little.
    new = make_config(after)._replace(servo=old.servo, gravity=old.gravity)
    assert input_size(new) != input_size(old)
    networks = [layers for layers in (start.layers, start.return_layers) if layers]
    rescaled = rescaled_networks(start, new)

    aligned = commands(before, old, networks, yaw_error=0)
    np.testing.assert_allclose(commands(before, new, rescaled, 0), aligned, atol=1e-9)
    np.testing.assert_allclose(commands(before, new, rescaled, 0.2), aligned, atol=1e-9)
    turned = commands(before, old, networks, yaw_error=0.2)
    assert (abs(turned - aligned).max() > 1e-5) == bool(old.yaw)


@pytest.mark.slow
@pytest.mark.parametrize("shapes", [(ROUND, OVAL), (OVAL, ROUND)], ids=["to oval", "to round"])
def test_a_warm_start_with_a_tray_gives_the_same_commands_for_any_bottle(bottling, shapes):
    before = variant(bottling, **shapes[0])
    after = variant(bottling, **shapes[1], pick={"position_mm": [-420, -260, 140]})
    start = random_controller(before)
    warm_start_cell(after, start)
    new = make_config(after)
    config = start.config._replace(center=new.center, gain=new.gain, fine_gain=new.fine_gain)
    networks = [start.layers, start.return_layers]
    expected = commands(before, start.config, networks, 0)
    assert abs(commands(before, config, networks, 0) - expected).max() > 1e-6
    rescaled = rescaled_networks(start, new)
    np.testing.assert_allclose(commands(before, config, rescaled, 0), expected, atol=1e-12)


def test_a_warm_start_does_not_cross_between_a_tray_and_none(bottling):
    for name in ("factory", "conveyor"):
        with pytest.raises(InputError, match=r"This cell has a \[pick\], and the run to start"):
            warm_start_cell(variant(bottling), load_controller(name))
    with pytest.raises(InputError, match=r"from has a \[pick\], and this cell does not"):
        warm_start_cell(variant(load_cell("factory")), load_controller("bottling"))
