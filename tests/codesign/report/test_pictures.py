"""The pictures of a finished co-design."""

import shutil

import numpy as np
import pytest
from PIL import Image

from mjx_insert import codesign
from mjx_insert.codesign.report.pictures import draw_design
from tests.support import FIXTURES


@pytest.mark.slow
def test_a_folder_of_format_1_opens_and_is_drawn(tmp_path):
    out = shutil.copytree(FIXTURES / "codesign_format_1", tmp_path / "out")
    assert codesign.read_result(out)["task"] == "paddle"
    (out / "control_only" / "metrics.jsonl").unlink()  # only its curve is lost
    assert draw_design(out) == []
    assert np.asarray(Image.open(out / "before_after.png")).std() > 10
    assert Image.open(out / "animation.webp").n_frames > 10
