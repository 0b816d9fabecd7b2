"""`export`: its destination, its prefix and the verdict that it states."""

import shutil
import subprocess

import jax
import pytest

import mjx_insert
from mjx_insert.insertion.evaluation.verdicts import judge, read_run
from tests.controller.support import (
    FILES,
    FORMAT_1,
    OnnxExport,
    compile_c,
    replace_network,
    run_example,
)
from tests.support import cli


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export") / "new" / "folder"
    result = cli("export", "conveyor", "--out", folder)
    assert result.returncode == 0, result.stderr
    assert result.stdout.splitlines() == [f"Wrote {folder / name}" for name in FILES]
    return folder


@pytest.mark.slow
def test_an_earlier_export_is_replaced_and_other_files_stay(exported, tmp_path):
    folder = shutil.copytree(FORMAT_1, tmp_path / "out")
    (folder / "notes.txt").write_text("mine")
    with jax.enable_x64(True):  # the caller's precision must not reach the files
        assert mjx_insert.export("conveyor", folder) == [folder / name for name in FILES]
    assert contents(folder) == contents(exported) | {"notes.txt": b"mine"}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("edited", [False, True])
def test_a_foreign_or_edited_file_stops_the_whole_export(name, edited, tmp_path):
    folder = shutil.copytree(FORMAT_1, tmp_path / "out")
    start = (folder / name).read_bytes() if edited else b""
    (folder / name).write_bytes(start + b"/* mine */")
    before = contents(folder)
    with pytest.raises(mjx_insert.InputError, match=f"holds {name}, which"):
        mjx_insert.export("conveyor", folder)
    assert contents(folder) == before


@pytest.mark.parametrize("out", ["file", "file/below", "link", "x" * 300, "nul\0", "holder"])
def test_an_impossible_destination_is_bad_input(out, tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "link").symlink_to("nowhere")
    (tmp_path / "holder" / "controller.c").mkdir(parents=True)
    with pytest.raises(mjx_insert.InputError, match="another folder"):
        mjx_insert.export("conveyor", tmp_path / out)
    assert len(list(tmp_path.rglob("*"))) == 4


@pytest.mark.slow
def test_a_bad_run_writes_nothing(run_copy, tmp_path):
    replace_network(run_copy, (4,), scale=1e50)
    with pytest.raises(mjx_insert.RunError, match="damaged"):
        mjx_insert.export(run_copy, tmp_path / "out")
    result = cli("export", tmp_path / "absent", "--out", tmp_path / "out")
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_controllers_with_prefixes_link_into_one_program(tmp_path):
    assert cli("export", "factory", "--out", tmp_path, "--prefix", "Oval_1").returncode == 0
    files = mjx_insert.export("conveyor", tmp_path, prefix="vial")
    assert [each.name for each in files] == ["vial.h", "vial.c", "vial_example.c", "vial.onnx"]
    mjx_insert.export("line", tmp_path)
    (tmp_path / "main.c").write_text("""
#include <stdio.h>
#include "Oval_1.h"
#include "controller.h"
#include "vial.h"
#if OVAL_1_VERDICT != OVAL_1_VERDICT_PASSED || VIAL_INTERFACE != VIAL_INTERFACE_TORQUE
#error "wrong export"
#endif
int main(void) {
  Oval_1_state oval; vial_state vial; controller_state line;
  float zeros[6] = {0}, out[6];
  Oval_1_reset(&oval); vial_reset(&vial); controller_reset(&line);
  printf("%s %s %s\\n", OVAL_1_NAME, VIAL_NAME, CONTROLLER_NAME);
  return Oval_1_command(&oval, zeros, zeros, zeros, zeros, 1, 0, out) == OVAL_1_PAST_HORIZON ||
         vial_step(&vial, zeros, zeros, zeros, zeros, 1, out) != VIAL_PAST_HORIZON;
}
""")
    for sources in (("main", "Oval_1", "vial", "controller"), ("vial_example", "vial")):
        compile_c(*(tmp_path / f"{name}.c" for name in sources), "-o", tmp_path / sources[0])
    assert subprocess.check_output([tmp_path / "main"]) == b"factory conveyor line\n"
    assert subprocess.check_output([tmp_path / "vial_example"]).startswith(b"conveyor")


@pytest.mark.parametrize(
    "prefix", ["", "1l", "a-b", "../a", "_a", "é", "a\n", "Math", "a_example", "a" * 41]
)
def test_a_prefix_must_be_a_name_in_c(tmp_path, prefix):
    with pytest.raises(mjx_insert.InputError, match="cannot be a prefix"):
        mjx_insert.export("conveyor", tmp_path / "out", prefix=prefix)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_an_export_states_its_verdict_and_warns_of_a_failure(run_copy, tmp_path, caplog):
    def stated():
        header = (tmp_path / "controller.h").read_text()
        metadata = OnnxExport(tmp_path).metadata
        assert f"CONTROLLER_VERDICT CONTROLLER_VERDICT_{metadata['verdict'].upper()}\n" in header
        return metadata["verdict"], metadata["verdict_text"]

    score = judge(read_run(run_copy))
    score.model_copy(update={"failures": ['it struck "itself" */']}).write(run_copy)
    mjx_insert.export(run_copy, tmp_path)
    assert "this run failed" in caplog.text
    assert stated()[0] == "failed"
    assert stated()[1].endswith('it struck "itself" */.')
    run_example(tmp_path, tmp_path)
    (run_copy / "evaluation.json").unlink()
    mjx_insert.export(run_copy, tmp_path)
    assert stated()[0] == "unscored"
    assert cli("export", run_copy, "--out", tmp_path).returncode == 0
    assert stated()[0] == "passed"
