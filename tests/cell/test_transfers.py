"""The planned path of each transfer, which must pass its gates on the longest journey."""

import itertools

import numpy as np
import pytest

from mjx_insert.cell.file.reading import read_cell
from mjx_insert.cell.transfers import plan_path, starts_behind_a_wall, transfers
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.controller.transfer import path_pose
from tests.support import FIXTURES, variant

RAIL = {"shape": "box", "position_mm": [-515, -100, 210], "size_mm": [10, 600, 200]}


def random_layout(bottling, seed):
    random = np.random.default_rng(seed)
    position = random.uniform([-450, -300, 40], [-350, 100, 240])
    rail = RAIL | {"size_mm": [10, 600, random.uniform(50, 300)]}
    return variant(
        bottling,
        obstacles=[rail],
        pick={"position_mm": position.tolist(), "slots": random.integers(1, 4, 2).tolist()},
        motion={"steps": int(random.integers(70, 200))},
        cycle={"return_ms": random.uniform(550, 2000)},
    )


@pytest.mark.parametrize("seed", range(6))
def test_a_planned_path_passes_every_gate_and_arrives_in_time(bottling, seed):
    workcell = random_layout(bottling, seed)
    for transfer in transfers(workcell):
        plan = plan_path(workcell, transfer)
        times = np.linspace(transfer.start - 0.02, transfer.due - max(workcell.latency), 2000)
        stations = (transfer.origin, transfer.destination)
        for ends in itertools.product(*(np.unique(each.positions, axis=0) for each in stations)):
            origin, destination = np.pad(ends, ((0, 0), (0, 1)))
            path = path_pose(plan, times[:, None], origin, destination)[:, :3]
            np.testing.assert_allclose(path[[0, -1]], ends, atol=1e-9)
            top = path[:, 2].argmax()
            assert path[top, 2] > transfer.clear_height
            for half, station, end in zip(np.split(path, [top]), stations, ends, strict=True):
                for gate in station.gates:
                    assert (abs(half - end)[half[:, 2] < gate.top, :2] <= gate.play).all()
            at_rail = abs(path[:, 0] + 0.515) < 0.005 + workcell.bottle.radius
            below_tip = 0.065 if transfer.start else 0
            assert (path[at_rail, 2] + below_tip > 0.21 + workcell.obstacles[0].half[2]).all()


def test_each_transfer_crosses_above_the_bottles_and_a_rail(bottling):
    plain = [each.clear_height for each in transfers(make_workcell(bottling))]
    assert plain == pytest.approx([0.14 + 0.11, 0.14 + 0.045])
    # The empty tool's jaws end 65 mm above its tip.
    railed = [each.clear_height for each in transfers(variant(bottling, obstacles=[RAIL]))]
    assert railed == pytest.approx([0.31, 0.31 - 0.065])
    aside = RAIL | {"position_mm": [-720, -100, 210]}
    assert [each.clear_height for each in transfers(variant(bottling, obstacles=[aside]))] == plain


@pytest.mark.parametrize("rise_mm", [-300, -150, 0, 150, 300])
def test_a_held_bottle_passes_over_all_that_stands_at_the_higher_station(bottling, rise_mm):
    workcell = variant(bottling, pick={"position_mm": [-450, -210, 140 + rise_mm]})
    carrying, _ = transfers(workcell)
    plan = plan_path(workcell, carrying)
    times = np.linspace(0, workcell.duration, 500)[:, None]
    slots = workcell.tray.slots
    for slot, seat in itertools.product(slots, np.unique(carrying.destination.positions, axis=0)):
        x, y, z, _ = path_pose(plan, times, np.r_[slot, 0], np.r_[seat, 0]).T
        # A bottle is 30 mm along x and 55 mm along y, and the belt reaches to x = -485 mm.
        others = slots[(slots != slot).any(1)]
        among = (abs(x - others[:, :1]) < 0.03) & (abs(y - others[:, 1:2]) < 0.055)
        assert (z[among.any(0)] > slot[2] + 0.11).all()
        assert (z[x < -0.485 + 0.015] > 0.139).all()
        in_the_lane = (abs(x - seat[0]) < 0.055) & (abs(y - seat[1]) > 0.035)
        assert (z[in_the_lane] > 0.14 + 0.11).all()


def test_only_an_obstacle_above_home_and_on_the_way_is_a_wall():
    cell = read_cell(FIXTURES / "cells" / "behind_a_wall.toml")
    assert starts_behind_a_wall(make_workcell(cell))
    assert not starts_behind_a_wall(variant(cell, obstacles=[]))
    aside = RAIL | {"position_mm": [-720, -100, 210]}
    assert not starts_behind_a_wall(variant(cell, obstacles=[aside]))
