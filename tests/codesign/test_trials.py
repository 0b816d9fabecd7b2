"""A trial's variations, in the MJX model and in C MuJoCo."""

import jax
import numpy as np
import pytest

from mjx_insert import codesign
from mjx_insert.codesign.scoring import design_spec
from mjx_insert.codesign.trials import varied_model, varied_spec


@pytest.mark.slow
def test_a_varied_box_has_the_same_inertia_and_place_in_both_simulations(flip_rig):
    design = dict.fromkeys(flip_rig.task.parameters, 1.0)
    morphology = jax.jit(lambda: codesign.embody(flip_rig, design))()
    spec = design_spec(flip_rig, jax.device_get(morphology))
    boxes = []
    for key in jax.random.split(jax.random.key(0), 4):
        trial = jax.device_get(codesign.draw_trial(flip_rig, key))
        ours = varied_model(flip_rig.scene, morphology.model, trial)
        model = varied_spec(spec, trial).compile()
        box = model.body("box")
        assert len(trial.qpos) == trial.loads.shape[1] == model.nv
        for field in ("mass", "inertia", "ipos", "pos"):
            found = getattr(ours, f"body_{field}")[box.id]
            np.testing.assert_allclose(found, getattr(box, field), rtol=1e-5, atol=1e-8)
        np.testing.assert_allclose(ours.site_pos[-1], model.site_pos[-1], rtol=1e-5)
        boxes.append([*box.mass, box.pos[0], model.geom_size[-1, 0], model.geom_friction[-1, 0]])
    assert (np.ptp(boxes, axis=0) > 0.01 * np.mean(boxes, axis=0)).all()
