"""The code blocks of docs/tutorial-gradient.md, run in order as they stand in the page."""

import contextlib
import io
import re
from pathlib import Path
from types import SimpleNamespace

import mujoco
import numpy as np
import pytest

pytestmark = pytest.mark.slow

PAGE = Path(__file__).parents[2] / "docs" / "tutorial-gradient.md"
NUMBER = re.compile(r"-?\d+\.?\d*")


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)


def words(text):
    return NUMBER.sub(" ", text).split()


def numbers(text):
    return [float(number) for number in NUMBER.findall(text)]


@pytest.fixture(scope="module")
def tutorial():
    """The tutorial's variables, and in `printed` the output of each block that has any."""
    variables = {}
    printed = []
    for block in blocks("python"):
        with contextlib.redirect_stdout(io.StringIO()) as output:
            exec(block, variables)
        if output.getvalue():
            printed.append(output.getvalue())
    return SimpleNamespace(**variables, printed=printed)


def test_the_episode_meets_a_contact_friction_and_a_joint_limit(tutorial):
    data = mujoco.MjData(tutorial.mj_model)
    active = set()
    for _ in range(tutorial.STEPS):
        data.ctrl = tutorial.control(tutorial.params, data.qvel)
        mujoco.mj_step(tutorial.mj_model, data)
        active.update(data.efc_type[data.efc_force != 0].tolist())
    assert active == {
        mujoco.mjtConstraint.mjCNSTR_CONTACT_PYRAMIDAL.value,
        mujoco.mjtConstraint.mjCNSTR_FRICTION_DOF.value,
        mujoco.mjtConstraint.mjCNSTR_LIMIT_JOINT.value,
    }


def test_the_gradient_is_that_of_c_mujoco(tutorial):
    assert np.abs(tutorial.reference).min() > 0.01
    np.testing.assert_allclose(tutorial.gradient, tutorial.reference, rtol=1e-3)


def test_every_gradient_of_the_fused_batch_is_that_of_c_mujoco(tutorial):
    references = [tutorial.gradient_in_c(tutorial.params, qpos) for qpos in tutorial.starts]
    np.testing.assert_allclose(tutorial.gradients, references, rtol=1e-3)


def test_training_cuts_the_miss_in_c_mujoco_tenfold(tutorial):
    assert tutorial.rms_miss_mm(tutorial.trained) < tutorial.rms_miss_mm(tutorial.params) / 10


def test_the_page_shows_what_its_blocks_print(tutorial):
    for printed, shown in zip(tutorial.printed, blocks("text"), strict=True):
        assert words(printed) == words(shown)
        # Rounding errors grow in training, so its result may differ from machine to machine.
        tolerance_mm = 3 if "mm after" in shown else 0
        assert numbers(printed) == pytest.approx(numbers(shown), rel=1e-3, abs=tolerance_mm)
