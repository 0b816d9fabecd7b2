"""Training's physics moves the disturbed arm as C MuJoCo does."""

import jax
import numpy as np
import pytest

from mjx_insert import load_controller
from mjx_insert.cell.scene.models import scoring_model
from mjx_insert.insertion.evaluation.simulation import simulate
from mjx_insert.insertion.plant.interfaces import arm_interface
from mjx_insert.insertion.task.attempt import run_attempt
from mjx_insert.insertion.task.dynamics import link_trajectory, make_task, rollout_physics
from tests.insertion.support import SCALES, STEPS
from tests.support import Scripted, changed, draw, rollout_of, variant

pytestmark = pytest.mark.usefixtures("quick_compiles")


def _none(disturbances):
    factors = dict.fromkeys(("torque_gain", "armature", "stiffness"), np.ones(6))
    return jax.tree.map(lambda each: 0 * each, disturbances)._replace(**factors)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["position_cell", "torque_cell"])
def test_training_moves_the_arm_as_c_mujoco_does(request, kind):
    workcell = variant(request.getfixturevalue(kind))
    task = make_task(workcell, "fused")
    gears = workcell.gears
    given = SCALES | {"delay": 0.0133, "lag": 0.026, "joint_friction": np.full(6, 0.02)}
    episode = draw(workcell)[0]
    wave = np.sin(np.linspace(0, np.pi, STEPS))[:, None] * [1, -1, -1, 1, 1, -1]
    commands = 0.3 * wave * workcell.arm.torque_limit
    if workcell.servo:
        commands = episode.qpos + 0.001 * wave.cumsum(0).cumsum(0)

    @jax.jit
    def trained(disturbances):
        def policy(qpos, qvel, step, state):
            command = jax.numpy.asarray(commands)[step]
            return arm_interface(workcell).step(
                disturbances, state, command, gears.at_links(qpos), gears.at_links(qvel)
            )

        qpos = jax.numpy.asarray(episode.qpos)
        moved = rollout_physics(
            task,
            episode,
            disturbances,
            policy=policy,
            qpos=gears.at_motors(qpos),
            qvel=np.zeros(gears.dofs),
            steps=STEPS,
            policy_state=task.initial_arm_state(disturbances, qpos),
        )
        return link_trajectory(task, moved, commands)

    def both(**other):
        rollout = rollout_of(workcell, Scripted(commands.__getitem__), **given | other)
        return trained(draw(workcell, **given | other)[1]), rollout

    found, rollout = both()
    # The scorer's semi-implicit steps put a free arm's angles half a step ahead.
    ahead = 0 if workcell.servo else 0.00025 * rollout.qvel
    np.testing.assert_allclose(found.qpos, (rollout.qpos - ahead)[::20], atol=3e-4)
    others = {"armature": np.ones(6), "stiffness": np.ones(6), "joint_friction": np.zeros(6)}
    for name, value in (others | {"delay": 0.011}).items():
        other, other_rollout = both(**{name: value})
        effect = (other_rollout.qpos - rollout.qpos)[::20]
        assert np.linalg.norm(other.qpos - found.qpos - effect) < np.linalg.norm(effect) / 10, name
    if workcell.servo:
        limit = workcell.arm.torque_limit
        np.testing.assert_allclose(
            abs(found.ctrl).max(0) / limit, abs(rollout.torque).max(0) / limit, atol=0.03
        )


@pytest.mark.slow
def test_training_lets_go_of_the_bottle_as_c_mujoco_does(factory):
    tables = {"motion": {"steps": 2}, "cycle": {"release_ms": 10, "return_ms": 10 * STEPS}}
    tables |= {"robot": {"interface": "torque"}, "bottle": {"mass_kg": 3}}
    workcell = variant(factory, **tables, servo=None, imperfections=None)
    task = make_task(workcell, "fused")
    gears = workcell.gears
    held = workcell.held_steps
    episode, disturbances = draw(workcell)
    torque = 0.05 * workcell.arm.torque_limit

    @jax.jit
    def swing(start):
        qpos = gears.at_motors(episode.qpos)
        qvel = np.zeros(gears.dofs)
        moved = rollout_physics(
            task, episode, disturbances, lambda *_: torque, qpos, qvel, STEPS, start=start
        )
        return gears.at_links(moved.qvel[-1])

    rollout = rollout_of(workcell, Scripted(lambda step: torque * (step >= held)))
    np.testing.assert_allclose(swing(-workcell.release_time), rollout.qvel[-1], atol=0.005)
    loaded = swing(workcell.control_step - workcell.release_time)
    assert abs(loaded - rollout.qvel[-1]).max() > 0.1


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["fused", "mjx"])
def test_training_and_scoring_move_the_same_flawed_arm_alike(line, engine):
    cell = changed(line, training={"state_noise_deg_s": 0, "command_noise": 0})
    workcell = variant(cell)
    task = make_task(workcell, engine)
    model = scoring_model(workcell)
    controller = load_controller("line")

    @jax.jit
    def trained(given):
        return run_attempt(task, controller.policy, jax.random.key(0), given=given).trajectory.qpos

    misses = []
    effects = []
    for index in range(8):
        episode, disturbances = draw(workcell, index)
        flawed = simulate(workcell, model, controller, episode, disturbances).qpos[::20]
        ideal = simulate(workcell, model, controller, episode, _none(disturbances)).qpos[::20]
        misses.append(trained((episode, disturbances)) - flawed)
        effects.append(ideal - flawed)
    assert np.linalg.norm(misses) < np.linalg.norm(effects) / 4
