"""A run folder's refusals, and starts from another run's controller."""

import numpy as np
import pytest

from mjx_insert import InputError, RunError, evaluate, load_cell, load_controller, train
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.controller.runtime import Controller
from mjx_insert.insertion.task.policy_config import make_config
from mjx_insert.insertion.training.run_folder import lock_run, rescaled_networks, warm_start_cell
from mjx_insert.storage import runs
from tests.support import changed, cli, variant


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
        (
            "factory",
            {
                "bottle": {"size_mm": None, "corner_radius_mm": None, "diameter_mm": 40},
                "socket": {"yaw_deg": None},
            },
            "from has a socket that arrives turned",
        ),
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
