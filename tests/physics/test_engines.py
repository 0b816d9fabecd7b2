"""The choice of an engine, and the agreement of the engines with each other."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mjx_insert import EngineError, rollout
from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.engines import choose_engine
from tests.physics.support import PENDULUM, START, feedback, load_pendulum, random_chain, sled
from tests.support import cli

pytestmark = pytest.mark.usefixtures("quick_compiles")


@pytest.mark.slow
def test_a_random_chain_matches_mjx_with_gradients_to_the_models_fields():
    model = mjx.put_model(random_chain(1, [1, 1, 1]), impl="jax")
    starts = np.random.default_rng(3).normal(size=(16, 3, model.nv))
    fields = {
        name: getattr(model, name)
        for name in ("body_mass", "body_pos", "dof_damping", "dof_armature")
    }

    def result(method):
        def cost(fields, start):
            qpos, qvel, ctrl = start

            def policy(qpos, qvel, index):
                return ctrl - 0.1 * qvel

            options = {"scheme": "leapfrog", "substeps": 2, "remat": True} | method
            return jnp.sin(
                rollout(model.replace(**fields), policy, qpos, qvel, 5, **options).qvel
            ).sum()

        return jax.jit(jax.vmap(jax.value_and_grad(cost, (0, 1)), (None, 0)))(fields, starts)

    expected = jax.tree.leaves(result({}))
    for method in ({"engine": "fused"}, {"adjoint": "inverse"}):
        for ours, theirs in zip(jax.tree.leaves(result(method)), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-5 * abs(theirs).max())


@pytest.mark.parametrize(
    ("xml", "feature"),
    [
        (PENDULUM.format(option="", joint='range="-1 1"'), "limits"),
        (PENDULUM.format(option="", joint='type="ball"'), "ball joints"),
        (PENDULUM.format(option='integrator="RK4"', joint=""), "other than Euler"),
        (PENDULUM.format(option='viscosity="0.1"', joint=""), "fluid"),
        (
            PENDULUM.format(option="", joint="").replace("<motor", '<general dyntype="filter"'),
            "dyntype",
        ),
        (
            PENDULUM.format(option="", joint="").replace('joint="hinge"', 'site="end"'),
            "other than motors",
        ),
    ],
    ids=["limit", "ball", "rk4", "fluid", "filter", "site"],
)
def test_what_the_inverse_adjoint_cannot_do_is_named(xml, feature):
    with pytest.raises(EngineError, match=feature):
        rollout(load_pendulum(xml)[1], feedback(), *START, 3, adjoint="inverse")


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ({"shape": "cylinder"}, "the plane 'floor' with the cylinder 'hull'.*contact='disable'"),
        ({"option": 'cone="elliptic"'}, "elliptic.*pyramidal"),
        ({"more": '<equality><connect body1="sled" anchor="0 0 0"/></equality>'}, "a connect"),
        ({"more": '<actuator><motor site="end"/></actuator>'}, "other than on joints"),
        (
            {"more": '<tendon><spatial><site site="top"/><site site="end"/></spatial></tendon>'},
            "spatial tendons",
        ),
    ],
)
def test_what_the_fused_engine_cannot_take_is_named_and_auto_falls_back(parts, words):
    _, model = sled(**parts)
    assert choose_engine(model, "auto").engine == "mjx"
    with pytest.raises(EngineError, match=words):
        rollout(model, lambda *_: jnp.zeros(model.nu), steps=1, engine="fused")


def test_auto_needs_a_cpu_float32_and_a_compiler(monkeypatch):
    model = load_pendulum()[1]
    assert choose_engine(model, "auto").engine == "fused"
    with jax.enable_x64():
        assert "float64" in choose_engine(model, "auto").reason
    monkeypatch.setenv("CC", "no-such-cc")
    assert "No C compiler" in choose_engine(model, "auto").reason
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert "GPU" in choose_engine(model, "auto").reason


@pytest.mark.slow
def test_the_command_refuses_fused_without_a_compiler_and_writes_nothing(tmp_path):
    result = cli("train", "static", "--out", tmp_path / "run", "--engine", "fused", CC="no-such-cc")
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "No C compiler" in result.stderr
    assert not any(tmp_path.iterdir())
