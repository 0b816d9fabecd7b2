"""The copy of a cell file that `commission` and `layout` write."""

import pytest

import mjx_insert
from mjx_insert.cell.file.editing import relocate_cell_text, with_values, write_new_file
from mjx_insert.presets import PRESET_FOLDER
from tests.support import FIXTURES


def test_a_new_file_follows_no_link_and_replaces_nothing(tmp_path):
    (tmp_path / "a.toml").symlink_to(tmp_path / "absent")
    (tmp_path / "a-2.toml").write_text("mine")
    assert write_new_file(tmp_path / "a.toml", "new").read_text() == "new"
    assert sorted(file.name for file in tmp_path.iterdir()) == ["a-2.toml", "a-3.toml", "a.toml"]
    assert (tmp_path / "a-2.toml").read_text() == "mine"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_measured_cell_in_another_folder_keeps_its_files_and_comments(tmp_path, encoding):
    text = (PRESET_FOLDER / "line.toml").read_text() + "# 20 °C\n"
    text = text.replace("wall_mm = 14", 'wall_mm = 14\nlead_in = "parts\\\\lead_in.json"  # ours')
    (tmp_path / "parts").mkdir()
    (tmp_path / "new").mkdir()
    lead_in = next((FIXTURES / "lead_in_format_1").rglob("lead_in.*"))
    text = text.replace("lead_in.json", lead_in.name)
    (tmp_path / "parts" / lead_in.name).write_bytes(lead_in.read_bytes())
    source = tmp_path / "cell.toml"
    source.write_text(text, encoding, newline="\r\n")
    out = tmp_path / "new" / "cell.toml"
    values = {"imperfections": {"delay_ms": [3.0, 5.5]}}
    written = with_values(relocate_cell_text(source, out.parent), values)
    out.write_text(written)
    found = mjx_insert.load_cell(out).imperfections
    assert (found.delay_ms, found.delay_steps) == ((3.0, 5.5), 0)
    assert all(line.partition("#")[2] in written for line in text.splitlines())
