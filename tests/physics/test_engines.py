"""The fused engine, against MJX and C MuJoCo."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from mjx_insert import EngineError, Trajectory, load_flax_controller, rollout
from mjx_insert.cell.episodes import corner_episodes
from mjx_insert.insertion.task.attempt import describe
from mjx_insert.insertion.task.losses import loss_terms, weighted_costs
from mjx_insert.insertion.task.task import make_task
from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.common.dynamics import force_residual
from mjx_insert.physics.engines import choose_engine
from mjx_insert.robot.reach import upright_poses
from tests.physics.test_rollout import PENDULUM, START, feedback, load
from tests.support import cli

pytestmark = pytest.mark.usefixtures("quick_compiles")


def random_chain(seed, bodies, parents=None):
    """Hinges and slides at any angle, with welded and two-joint bodies, springs and servos."""
    random, spec = np.random.default_rng(seed), mujoco.MjSpec()
    spec.option.timestep, spec.option.gravity = 0.01, random.normal(0, 5, 3)
    made = [spec.worldbody]
    for count, parent in zip(bodies, parents or range(len(bodies)), strict=True):
        body = made[parent].add_body(
            pos=random.normal(0, 0.2, 3),
            quat=random.normal(size=4),
            gravcomp=random.choice([0, 0.4, 1]),
            explicitinertial=True,
            mass=random.uniform(0.5, 3),
            ipos=random.normal(0, 0.1, 3),
            iquat=random.normal(size=4),
            inertia=random.uniform(0.02, 0.04, 3),
        )
        made.append(body)
        for _ in range(count):
            kinds = mujoco.mjtJoint
            joint = body.add_joint(
                name=f"joint{len(spec.joints)}",
                type=kinds.mjJNT_SLIDE if random.random() < 0.3 else kinds.mjJNT_HINGE,
                axis=random.normal(size=3),
                pos=random.normal(0, 0.1, 3),
                ref=random.normal(),
                springref=random.normal(),
                stiffness=random.uniform(0, 2),
                damping=random.uniform(0, 2),
                armature=random.uniform(0.01, 0.1),
            )
            actuator = spec.add_actuator(
                target=joint.name, trntype=mujoco.mjtTrn.mjTRN_JOINT, ctrlrange=[-1, 1]
            )
            actuator.gear[0] = random.uniform(1, 3)
            if random.random() < 0.5:
                actuator.set_to_position(kp=3, kv=0.2)
                actuator.forcerange = [-4, 4]
    return spec.compile()


def one_step(model, engine):
    return lambda qpos, qvel, ctrl: rollout(
        model, lambda *_: ctrl, qpos, qvel, 1, engine=engine
    ).qvel[1]


def step_in_c(model, qpos, qvel, ctrl):
    data = mujoco.MjData(model)
    data.qpos, data.qvel, data.ctrl = qpos, qvel, ctrl
    mujoco.mj_step(model, data)
    return data.qvel


@pytest.mark.parametrize(
    ("seed", "bodies"),
    [(0, [1]), (1, [0, 1, 2, 0, 1]), (2, [1] * 7)],
)
def test_random_chains_match_c_mujoco_and_its_finite_differences(seed, bodies):
    model = random_chain(seed, bodies)
    states = np.random.default_rng(seed).normal(size=(20, 3, model.nv))
    step = one_step(mjx.put_model(model, impl="jax"), "fused")
    values, jacobians = jax.jit(jax.vmap(lambda x: (step(*x), jax.jacrev(lambda y: step(*y))(x))))(
        states
    )
    for state, value, jacobian in zip(states, values, jacobians, strict=True):
        np.testing.assert_allclose(value, step_in_c(model, *state), atol=5e-6)
        nudges = 1e-6 * np.eye(state.size).reshape(-1, *state.shape)
        expected = [
            (step_in_c(model, *state + h) - step_in_c(model, *state - h)) / 2e-6 for h in nudges
        ]
        np.testing.assert_allclose(jacobian.reshape(model.nv, -1).T, expected, atol=2e-5)


def test_a_random_chain_matches_mjx_with_gradients_to_the_models_fields():
    model = mjx.put_model(random_chain(1, [1, 1, 1]), impl="jax")
    starts = np.random.default_rng(3).normal(size=(16, 3, model.nv))
    fields = {
        name: getattr(model, name)
        for name in ("body_mass", "body_pos", "dof_damping", "dof_armature")
    }

    def result(path):
        def cost(fields, start):
            qpos, qvel, ctrl = start
            policy = lambda qpos, qvel, index: ctrl - 0.1 * qvel  # noqa: E731
            options = {"scheme": "leapfrog", "substeps": 2, "remat": True} | path
            return jnp.sin(
                rollout(model.replace(**fields), policy, qpos, qvel, 5, **options).qvel
            ).sum()

        return jax.jit(jax.vmap(jax.value_and_grad(cost, (0, 1)), (None, 0)))(fields, starts)

    expected = jax.tree.leaves(result({}))
    for path in ({"engine": "fused"}, {"adjoint": "inverse"}):
        for ours, theirs in zip(jax.tree.leaves(result(path)), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-5 * abs(theirs).max())


def test_the_inverse_dynamics_balance_c_mujoco_on_a_forest_far_from_the_origin():
    model = random_chain(4, [1, 0, 2, 1, 1, 1], parents=[0, 1, 2, 1, 0, 5])
    model.body_pos[[1, 5]] += 100
    states = np.random.default_rng(4).normal(size=(20, 3, model.nv))
    qacc = [(step_in_c(model, *state) - state[1]) / model.opt.timestep for state in states]
    on_device = mjx.put_model(model, impl="jax")
    residual = jax.jit(jax.vmap(lambda x, qacc: force_residual(on_device, *x, qacc)))
    np.testing.assert_allclose(residual(states, np.array(qacc)), 0, atol=2e-4)


def test_the_inverse_adjoint_has_forward_mode():
    model, state = random_chain(0, [1]), np.array([[0.3], [-0.5], [0.2]])
    on_device = mjx.put_model(model, impl="jax")

    def step(state):
        return rollout(on_device, lambda *_: state[2], *state[:2], 1, adjoint="inverse").qvel[1]

    expected = (step_in_c(model, *state + 1e-6) - step_in_c(model, *state - 1e-6)) / 2e-6
    np.testing.assert_allclose(jax.jit(jax.jacfwd(step))(state).sum(), expected, atol=2e-5)


def test_observations_and_geometry_fuse_with_their_gradients(cell, workcell, arm):
    network, terms = load_flax_controller("conveyor"), loss_terms(cell, {})
    episode = corner_episodes(workcell).pick(0)
    [seated] = upright_poses(arm, cell.home, episode.target_pos[None])
    random = np.random.default_rng(0)
    # From just off the seat to anywhere, so that every kind of collision has its say.
    qpos = seated + np.geomspace(0.003, 3, 256)[:, None, None] * random.uniform(-1, 1, (256, 2, 6))
    qvel = random.normal(0, 0.1, qpos.shape)

    def result(fused):
        task = make_task(workcell, "fused" if fused else "mjx")

        def loss(qpos, qvel):
            state = qpos[0], qvel[0], *episode[1:], 0.1
            ctrl, _ = network.step(network.initial_memory(), *state, fused=fused)
            attempt = describe(task, episode, Trajectory(qpos, qvel, ctrl[None]))
            costs = weighted_costs(terms, attempt)
            return sum(costs.values()) + ctrl.sum(), costs

        return jax.jit(jax.vmap(jax.grad(loss, (0, 1), has_aux=True)))(qpos, qvel)

    ours, theirs = result(True), result(False)
    assert all(theirs[1][name].max() > 1 for name in ("socket", "belt", "self_collision"))
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-4 * abs(b).max())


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
        rollout(load(xml)[1], feedback(), *START, 3, adjoint="inverse")


def test_auto_needs_a_cpu_float32_and_a_compiler(monkeypatch):
    model = load()[1]
    assert choose_engine(model, "auto").engine == "fused"
    with jax.enable_x64():
        assert "float64" in choose_engine(model, "auto").reason
    monkeypatch.setenv("CC", "no-such-cc")
    assert "No C compiler" in choose_engine(model, "auto").reason
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert "GPU" in choose_engine(model, "auto").reason


def test_the_command_refuses_fused_without_a_compiler_and_writes_nothing(tmp_path):
    result = cli("train", "static", "--out", tmp_path / "run", "--engine", "fused", CC="no-such-cc")
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "No C compiler" in result.stderr
    assert not any(tmp_path.iterdir())
