"""Writes a cell into a folder, with all that it needs to be read there or anywhere else."""

from pathlib import Path

from mjx_insert import runs
from mjx_insert.cell.files import ROBOT_FOLDER, Bundle
from mjx_insert.cell.reading import cell_to_toml, with_all_files
from mjx_insert.cell.scene import scene_xml
from mjx_insert.cell.schema import Cell


def store_cell(cell: Cell, folder: Path) -> None:
    """Writes the files that it names, `scene.xml` and `cell.toml`, replacing any that are there."""
    cell = with_all_files(cell)
    folder.mkdir(parents=True, exist_ok=True)
    for bundle in (cell.robot.model, cell.robot.calibration, cell.robot.actuator):
        if isinstance(bundle, Bundle):
            (folder / ROBOT_FOLDER).mkdir(exist_ok=True)
            for name, content in bundle.contents.items():
                runs.write_atomically(folder / ROBOT_FOLDER / name, content)
    if isinstance(lead_in := cell.socket.lead_in, Bundle):
        runs.write_atomically(folder / lead_in, lead_in.text)
    runs.write_atomically(folder / runs.SCENE, scene_xml(cell))
    # Last, so that a folder with a cell file is whole.
    runs.write_atomically(folder / runs.CELL, cell_to_toml(cell))
