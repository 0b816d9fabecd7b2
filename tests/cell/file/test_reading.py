"""Cell files as people save them, damaged ones, and the text that a cell is written as."""

import re
import shutil
import tomllib

import numpy as np
import pytest

from mjx_insert import CellError, load_cell
from mjx_insert.cell.file.reading import cell_to_toml, parse_cell, read_cell, with_training
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.insertion.task.objective import loss_terms
from mjx_insert.presets import PRESET_FOLDER, preset_names
from tests.cell.support import EXAMPLE_CELLS, write
from tests.support import SHARED, changed

TEXT = (PRESET_FOLDER / "conveyor.toml").read_text()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("clearance_mm", "clearence_mm", "nearest valid one is socket.clearance_mm"),
        ("[conveyor]", "[conveyer]", "nearest valid one is conveyor"),
        ("[motion]\n", "[motion]\nupdates = 5\n", "nearest valid one is training.updates"),
        ("steps = 30", "", "motion.steps is missing"),
        ("steps = 30", 'steps = "30"', "whole number"),
        ("steps = 30", "steps = 30.5", "whole number"),
        ("steps = 30", "steps = 100000", "from 2 to 1000"),
        ("depth_mm = 30", "depth_mm = true", "must be a number"),
        ("depth_mm = 30", "depth_mm = nan", "finite"),
        ("depth_mm = 30", "depth_mm = 30 mm", "not valid TOML.*line 24"),
        ('"ur5e"', '"ur7"', "'ur5e' or 'ur10e', or the path of an MJCF file"),
        ("[-600, -133, 170]", "[-600, -133]", "must have 3 numbers"),
        ("[0, 300]", "[0, 100, 300]", "must have 2 numbers"),
        ("[50, 50, 0]", "50", "list of numbers"),
        ("mass_kg = 0.1", "mass_kg = -0.1", "bottle.mass_kg.*cannot be negative"),
        ("[0, 300]", "[300, 0]", "lowest value first"),
        ("[0, 300]", "[0, 300]\npitch_mm = [69, 300]", "down to 69.* 70 mm across.*overlap"),
        ("[0, 300]", "[0, 300]\npitch_mm = 0.1", "in metres, write 100"),
        ("[0, 1, 0]", "[0, 0, 0]", "horizontal direction"),
        ("[0, 1, 0]", "[0, 1, 1]", "horizontal direction"),
        ("diameter_mm = 40", "diameter_mm = 0.04", "in metres, write 40"),
        ("clearance_mm = 1.0", "clearance_mm = 0.001", "in metres, write 1"),
        ("[-600, -133, 170]", "[-0.6, -0.133, 0.17]", r"metres.*\[-600, -133, 170\]"),
        ("[50, 50, 0]", "[0.05, 0.05, 0]", "in metres, write 50"),
        ("[0, 300]", "[0, 0.3]", "in m/s, write 300"),
        ("step_ms = 10", "step_ms = 0.01", "in seconds, write 10"),
        ("mass_kg = 0.9", "mass_kg = 900", "in grams, write 0.9"),
        ("[0, -90, 90, -90, -90, 0]", "[0, -1.57, 1.57, -1.57, -1.57, 0]", "radians"),
        ("[0, -90, 90, -90, -90, 0]", "[0, -90, 90]", "3 angles.*6 joints"),
        ("[0, -90, 90, -90, -90, 0]", "[0, -90, 179, -90, -90, 0]", "elbow.*outside its range"),
        ("[0, -90, 90, -90, -90, 0]", "[0, -90, 170, -90, -90, 0]", "at home.*collides"),
        ("chamfer_mm = 2", "chamfer_mm = 20", "does not fit in wall_mm"),
        ("depth_mm = 30", "depth_mm = 130", "gripper would strike"),
        ("height_mm = 120", "height_mm = 250", "inside the wrist"),
        ("mass_kg = 0.1", "mass_kg = 4.5", "overloaded.*5.4 kg"),
        ("[-600, -133, 170]", "[-1200, -133, 170]", "out of reach"),
        ("[0, 300]", "[0, 3000]", "out of reach"),
        ("[-600, -133, 170]", "[-520, -133, 300]", "at home.*bottle"),
        ("depth_mm = 30", "depth_mm = 100", "in some start poses.*bottle.*socket"),
        (
            "[50, 50, 0]",
            "[50, 50, 0.2]",
            r"spread_mm\[2\] = 0.2: it must be 0, or from 0.5 to 1000 mm\.$",
        ),
        ("[motion]", "[training]\niterations = 5\n[motion]", "nearest valid one is training"),
        ("steps = 30", "steps = 8", "horizon is too short.*Raise motion.steps to about 22"),
        ("[robot]", "format = 2\n[robot]", "Upgrade mjx-insert"),
        ("[robot]", 'format = "1"\n[robot]', r'format = "1": it must be a whole number, without'),
        ("[robot]", "format = 0\n[robot]", "format = 0: it must be from 1 to 1"),
        ("[motion]", "[imperfections]\ntorque_gain = 10\n[motion]", "write 0.1"),
    ],
)
def test_a_mistake_is_named_once(tmp_path, old, new, message):
    assert old in TEXT
    with pytest.raises(CellError, match=message) as caught:
        load_cell(write(tmp_path, TEXT.replace(old, new)))
    assert "\n" not in str(caught.value)


def test_several_mistakes_come_in_one_message(tmp_path):
    text = TEXT.replace("steps = 30", "steps = -1").replace("wall_mm", "wal_mm")
    with pytest.raises(CellError, match=r"(?s)2 problems.*wall_mm.*steps"):
        load_cell(write(tmp_path, text))


def test_a_bad_value_hides_no_broken_rule_and_no_missing_file(tmp_path):
    text = TEXT.replace("steps = 30", "steps = -1").replace("depth_mm = 30", "depth_mm = 130")
    text = text.replace("[robot]", '[robot]\ncalibration = "lost.yaml"')
    with pytest.raises(CellError, match=r"(?s)3 problems.*motion.steps.*swallows.*lost.yaml"):
        load_cell(write(tmp_path, text))


def test_a_misspelt_table_is_not_missed_by_the_rules(tmp_path):
    text = (PRESET_FOLDER / "bottling.toml").read_text().replace("[cycle]", "[cylce]")
    with pytest.raises(CellError, match=r"toml: unknown key cylce\. [^\n]* is cycle\.$"):
        load_cell(write(tmp_path, text))


@pytest.mark.parametrize(
    ("given", "pitch"), [(None, (0.07, 0.07)), (70, (0.07, 0.07)), ([90, 300], (0.09, 0.3))]
)
def test_sockets_stand_nose_to_tail_unless_a_pitch_is_given(tmp_path, given, pitch):
    key = f"\npitch_mm = {given}" if given else ""
    cell = read_cell(write(tmp_path, TEXT.replace("[0, 300]", "[0, 300]" + key)))
    assert cell.socket_pitch == pytest.approx(pitch)
    assert read_cell(write(tmp_path, cell_to_toml(cell))) == cell


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.replace("\n", "\r").encode(),
        TEXT.encode("utf-16"),
        ("# 45\N{DEGREE SIGN}\n" + TEXT).encode("cp1252"),
        TEXT.replace(" = ", "\N{NO-BREAK SPACE}= ").encode(),
    ],
    ids=["bom", "crlf", "cr", "utf-16", "cp1252", "no-break-space"],
)
def test_a_file_as_people_save_it_means_the_same(tmp_path, cell, content):
    assert read_cell(write(tmp_path, content)) == cell


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "empty"), (b"PK\3\4\0\0", "not a text file"), (b"#" * 70_000, "64 KiB")],
    ids=["empty", "binary", "large"],
)
def test_what_is_no_cell_file_is_refused(tmp_path, content, message):
    with pytest.raises(CellError, match=message):
        load_cell(write(tmp_path, content))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("[a" + ".a" * 30_000 + "]", "over 32 deep"),
        ("a" + ".a" * 30_000 + " = 1", "over 32 deep"),
        ("[[robot" + ' . \'a.b\'."\\""' * 4000 + "]]", "over 32 deep"),
        ("a = " + "[" * 30_000 + "]" * 30_000, "over 32 deep"),
        ("a = " + ("{a" + ".a" * 20 + " = ") * 100 + "1" + "}" * 100, "over 32 deep"),
        ("format = 0x" + "f" * 30_000, "'format' has a number of over 64 bits"),
        ("format = " + "9" * 30_000, "not valid TOML"),
        ("a" * 60_000 + " = 1", "unknown key a+ ... a+. The nearest"),
        ("\n".join(f"k{index} = 1" for index in range(6000)), "unknown key k0"),
        ("training.hidden_units = [" + "0," * 30_000 + "]", r"hidden_units\[0\] = 0"),
        ("obstacles = [" + "{}," * 20_000 + "]", r"obstacles\[0\].shape is missing"),
    ],
    ids=lambda text: text[:12],
)
def test_a_deep_or_huge_file_gets_a_short_message(tmp_path, line, message):
    with pytest.raises(CellError, match=message) as caught:
        load_cell(write(tmp_path, f"{line}\n{TEXT}"))
    assert len(str(caught.value)) < 1500


def test_dots_in_a_comment_or_in_many_numbers_are_no_depth(tmp_path, cell):
    comments = "# " + "." * 200 + "\n# " + "1.5, " * 200 + "\n"
    assert read_cell(write(tmp_path, comments + TEXT)) == cell


def test_an_unknown_name_lists_the_presets():
    with pytest.raises(CellError, match="conveyor, factory, line, static, tight"):
        load_cell("convayor")


@pytest.mark.slow
def test_any_damage_gives_a_cell_or_a_cell_error(tmp_path):
    random = np.random.default_rng(0)
    values = [
        "0",
        "-1",
        "1e308",
        "inf",
        '""',
        "[]",
        "[[1]]",
        "{}",
        "{a = 1}",
        "true",
        "2026-01-01",
        "7",
    ]
    lines = re.sub(r" *#.*", "", TEXT).split("\n")
    refused = 0
    keyed = [index for index, line in enumerate(lines) if "=" in line]
    for index in random.choice(keyed, 200):
        line = f"{lines[index].split('=')[0]}= {random.choice(values)}"
        try:
            read_cell(write(tmp_path, "\n".join([*lines[:index], line, *lines[index + 1 :]])))
        except CellError:
            refused += 1
    assert 150 < refused < 200


def test_a_written_cell_reads_back_the_same(cell):
    assert parse_cell(tomllib.loads(cell_to_toml(cell))).model_dump() == cell.model_dump()


@pytest.mark.skipif(not SHARED.is_dir(), reason="the reference cells are not beside the checkout")
@pytest.mark.parametrize("name", preset_names())
def test_presets_are_the_reference_cells(name):
    assert load_cell(name) == read_cell(SHARED / "cells" / f"{name}.toml")


def test_a_cell_is_written_with_every_weight_and_tolerance_that_it_uses(factory, bottling):
    written = tomllib.loads(cell_to_toml(factory))
    terms = loss_terms(make_workcell(bottling), {}) | loss_terms(make_workcell(factory), {})
    assert written["loss"] == {name: term.weight for name, term in terms.items()}
    assert written["tolerances"]["yaw_deg"] == 0.5


@pytest.mark.parametrize("seed", range(5))
def test_any_weights_and_settings_survive_their_text(factory, seed):
    random = np.random.default_rng(seed)
    weights = {name: random.choice([0, default, random.random()]) for name, default in factory.loss}
    cell = changed(
        factory,
        loss={name: float(weight) for name, weight in weights.items()},
        robot={"tool_speed_limit_mm_s": [0, None, 900][seed % 3]},
        training={"recipe": ["default", "published"][seed % 2], "inputs": "errors"},
        conveyor={"pitch_mm": [None, 100.1][seed % 2]},
        cycle=None if seed == 4 else {},
    )
    assert parse_cell(tomllib.loads(cell_to_toml(cell))) == cell


def test_a_weight_that_is_set_to_its_default_still_counts_as_set(factory):
    cell = changed(factory, loss={"tool_speed": factory.loss.tool_speed})
    assert with_training(cell, seed=1).loss.given() == {"tool_speed": factory.loss.tool_speed}


@pytest.mark.parametrize(
    ("name", "file", "old", "new"),
    [
        ("seven_joints", "seven/assets/link.obj", "v 1 0", "v 1.1 0"),
        ("calibrated", "calibration.yaml", "z: 0.16", "z: 0.161"),
        ("thin_vial", "lead_in.toml", "[6, 2, 0]", "[7, 2, 0]"),
    ],
)
def test_cells_are_equal_only_if_the_files_that_they_carry_are(tmp_path, name, file, old, new):
    source = shutil.copytree(EXAMPLE_CELLS, tmp_path / "source")
    (source / "lead_in.toml").write_text("outward_mm = [0, 0.5, 2]\ndepth_mm = [6, 2, 0]")
    tables = tomllib.loads((source / f"{name}.toml").read_text())
    if file == "lead_in.toml":
        tables["socket"] |= {"lead_in": file, "chamfer_mm": 2}
    first = parse_cell(tables, source)
    assert len({first, parse_cell(tables, source)}) == 1
    (source / file).write_text((source / file).read_text().replace(old, new))
    edited = parse_cell(tables, source)
    assert first != edited
    assert hash(first) != hash(edited)


def test_a_speed_fraction_may_be_one_but_not_a_percentage(cell):
    assert changed(cell, training={"speed_share": 1}).training.speed_share == 1
    with pytest.raises(CellError, match=r"For 92%, write 0\.92"):
        changed(cell, training={"speed_share": 92})
