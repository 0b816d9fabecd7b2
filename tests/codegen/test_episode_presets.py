"""The kernel of a whole episode on the presets: against JAX, the MJX engine and the loss itself."""

import logging

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import mjx_insert
from mjx_insert import LossTerm
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.codegen.episode.cpu import CPU, THREEFRY
from mjx_insert.codegen.episode.gradient import fuse_gradient
from mjx_insert.insertion.task import network
from mjx_insert.insertion.task.dynamics import make_task
from mjx_insert.insertion.task.policy_config import make_config
from mjx_insert.insertion.task.sampling import hard_cases
from mjx_insert.insertion.training.train import task_objective
from mjx_insert.storage import runs
from tests.codegen.support import episode_keys, insertion_problem, kernel_gradient
from tests.support import changed

pytestmark = pytest.mark.slow

# The number of 1-ulp perturbations of the parameters that measure an episode's sensitivity.
ROUNDINGS = 16


def jax_gradients(problem, count):
    """Return JAX's results and gradient for each of some episodes, as a function of the params."""

    def of_episode(params, key):
        gradient = jax.value_and_grad(problem.objective, has_aux=True)
        return gradient(params, key, *problem.conditions)

    return jax.jit(lambda params: jax.vmap(of_episode, (None, 0))(params, episode_keys(count)))


def rounded_otherwise(params, seed):
    """Return the parameters, each moved up or down by one unit in the last place."""
    choose = np.random.default_rng(seed).choice
    ends = np.float32([-np.inf, np.inf])
    return jax.tree.map(
        lambda leaf: np.nextafter(np.asarray(leaf), choose(ends, leaf.shape)), params
    )


def episode_norms(tree):
    """Return each leaf's norm in each episode, as an array with a row for each leaf."""
    leaves = map(np.asarray, jax.tree.leaves(tree))
    return np.array([np.linalg.norm(leaf.reshape(len(leaf), -1), axis=1) for leaf in leaves])


def assert_every_episode_agrees(problem, reference, count, tolerance):
    """Assert that the kernel gives each episode the reference's results and gradient.

    In some episodes, one rounding takes a joint out of stiction or moves an impact. The kernel may
    then differ by the tolerance plus twice what the reference itself moves when its parameters are
    rounded otherwise. The median episode gets no such allowance.
    """
    kernel = kernel_gradient(problem)
    found = jax.vmap(kernel, (None, 0))(problem.params, jnp.eye(count))
    evaluate = jax_gradients(reference, count)
    expected = evaluate(reference.params)

    def distances(results):
        return episode_norms(jax.tree.map(np.subtract, results, expected))

    perturbed = (rounded_otherwise(reference.params, seed) for seed in range(ROUNDINGS))
    sensitivities = np.max([distances(evaluate(params)) for params in perturbed], axis=0)
    excesses = distances(found) - tolerance * episode_norms(expected) - 1e-5
    paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(expected)]
    for path, excess, sensitivity in zip(paths, excesses, sensitivities, strict=True):
        assert (excess <= 2 * sensitivity).all(), path
        assert np.median(excess) <= 0, path


@pytest.mark.usefixtures("quick_compiles")
@pytest.mark.parametrize("preset", ["conveyor", "factory"])
def test_every_episode_has_the_loss_and_the_gradient_of_the_mjx_engine(preset):
    reference = insertion_problem(preset, "mjx")
    assert_every_episode_agrees(insertion_problem(preset), reference, 5, 2e-3)


@pytest.mark.parametrize(
    ("preset", "spread", "tolerance"), [("line", 0.02, 2e-3), ("tight", 0.01, 1e-2)]
)
def test_every_episode_with_a_delay_or_soft_contact_has_the_gradient_of_jax(
    preset, spread, tolerance
):
    problem = insertion_problem(preset, spread=spread)
    assert_every_episode_agrees(problem, problem, 11, tolerance)


def descent_step(params, gradient, decrease):
    """Return the parameters at which, by the gradient, the loss is lower by `decrease`."""
    return optax.tree.add_scale(params, -decrease / optax.tree.vdot(gradient, gradient), gradient)


def test_at_full_contact_the_kernel_s_gradient_lowers_the_loss_as_it_predicts():
    """Each episode's loss jumps by some percent wherever an impact moves, so the batch is large."""
    problem = insertion_problem("tight", spread=0.01, progress=1.0)
    weights = jnp.full(2048, 1 / 2048)
    kernel = kernel_gradient(problem)
    (loss, extras), gradient = kernel(problem.params, weights)
    assert extras["terms"]["contact_force"] > 0.2 * loss
    for fraction in (0.03, 0.05):
        (lowered, _), _ = kernel(descent_step(problem.params, gradient, fraction * loss), weights)
        assert float((loss - lowered) / loss) == pytest.approx(fraction, rel=0.2)


@pytest.mark.usefixtures("quick_compiles")
def test_at_full_contact_the_mjx_gradient_follows_finite_differences_in_float64():
    """Contact has the derivative of a softer one by design, so only a batch's mean can agree."""
    with jax.enable_x64():
        problem = insertion_problem("tight", "mjx", spread=0.01, progress=1.0)
        evaluate = jax_gradients(problem, 64)
        (losses, extras), gradients = evaluate(problem.params)
        gradient = jax.tree.map(lambda rows: rows.mean(0), gradients)

        def decrease_over_predicted(fraction):
            predicted = fraction * losses.mean()
            (lowered, _), _ = evaluate(descent_step(problem.params, gradient, predicted))
            return float((losses - lowered).mean() / predicted)

        assert (extras["terms"]["contact_force"] > 0).all()
        converged = decrease_over_predicted(1e-9)
        assert decrease_over_predicted(1e-8) == pytest.approx(converged, rel=0.01)
        assert converged == pytest.approx(1, abs=0.2)
        assert decrease_over_predicted(0.05) == pytest.approx(1, abs=0.4)


def compiled_sources(cell):
    """Return the C of each routine, and XLA's part of the objective."""
    workcell = make_workcell(cell)
    config = make_config(workcell)
    networks = [
        network.random_layers(make_workcell(cell), config, i) for i in range(2 if cell.cycle else 1)
    ]
    bodies = []

    def record_routine(body):
        bodies.append(body)
        return 0

    backend = CPU._replace(number_routine=record_routine)
    conditions = (np.float32(1), hard_cases(workcell, []))
    objective = task_objective(make_task(workcell, "fused"), {})
    fused = fuse_gradient(objective, network.to_params(*networks), conditions, backend)
    draw = jax.jit(fused.draw, keep_unused=True)
    return sorted(bodies), draw.lower(fused.tables, episode_keys(2, THREEFRY), conditions).as_text()


def another_product(cell, seed):
    """Return a cell with the same structure, and with its numbers changed by up to 20%."""
    random = np.random.default_rng(seed)

    def scaled(table, *keys):
        values = {key: getattr(getattr(cell, table), key) for key in keys}
        return {
            key: np.round(np.multiply(value, random.uniform(0.8, 1.2)), 2).tolist()
            for key, value in values.items()
        }

    if cell.bottle.size_mm:
        bottle = scaled("bottle", "height_mm", "mass_kg", "size_mm") | {"corner_radius_mm": 12.0}
    else:
        bottle = scaled("bottle", "height_mm", "mass_kg", "diameter_mm")
    return changed(
        cell,
        bottle=bottle,
        tool=scaled("tool", "mass_kg", "center_of_mass_mm", "length_mm"),
        socket=scaled("socket", "position_mm", "spread_mm", "clearance_mm", "depth_mm"),
        conveyor=scaled("conveyor", "speed_mm_s"),
        imperfections=scaled("imperfections", "target_noise_mm", "joint_speed_noise_deg_s"),
        loss=scaled("loss", "goal_position", "goal_tilt", "socket"),
    )


@pytest.mark.parametrize("preset", ["conveyor", "factory"])
def test_another_product_compiles_nothing(preset):
    cell = mjx_insert.load_cell(preset)
    routines, xla_part = compiled_sources(cell)
    for seed in range(3):
        other_routines, other_xla_part = compiled_sources(another_product(cell, seed))
        # Booleans, since pytest would take minutes to show how two such sources differ.
        unchanged = [a == b for a, b in zip(other_routines, routines, strict=True)]
        assert unchanged == [True] * len(routines)
        assert other_xla_part == xla_part


def test_a_term_that_cannot_join_the_kernel_trains_all_the_same(cell, tmp_path, caplog):
    def losses(name, function):
        terms = {"own": LossTerm(1.0, lambda attempt: function(attempt.trajectory.qvel).sum())}
        mjx_insert.train(cell, tmp_path / name, updates=2, engine="fused", extra_terms=terms)
        return runs.read_metrics(tmp_path / name)[0]["terms"]

    with caplog.at_level(logging.INFO, "mjx_insert"):
        inside = losses("inside", jnp.square)
        assert "cannot be one kernel" not in caplog.text
        outside = losses("outside", lambda speeds: jnp.sort(speeds**2))
        assert "'sort' cannot be turned into C" in caplog.text
    assert inside == pytest.approx(outside, rel=1e-2, abs=1e-3)
