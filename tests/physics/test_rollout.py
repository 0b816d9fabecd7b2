"""`rollout` and its options, against C MuJoCo."""

import chex
import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from mjx_insert import InputError, Noise, rollout
from mjx_insert.physics.common._mjx import mjx
from tests.physics.support import MENAGERIE, START, feedback, load_pendulum, sled

pytestmark = pytest.mark.usefixtures("quick_compiles")


def positions_in_c(model, policy, qpos, qvel, steps):
    data = mujoco.MjData(model)
    data.qpos = qpos
    data.qvel = qvel
    rows = [data.qpos.copy()]
    for index in range(steps):
        data.ctrl = policy(data.qpos, data.qvel, index)
        mujoco.mj_step(model, data)
        rows.append(data.qpos.copy())
    return np.array(rows)


@pytest.mark.parametrize(
    "integrator",
    [
        "Euler",
        pytest.param("RK4", marks=pytest.mark.slow),
        pytest.param("implicitfast", marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize(("double", "tolerance"), [(False, 1e-5), (True, 1e-12)])
def test_values_match_c_mujoco(integrator, double, tolerance):
    with jax.enable_x64(double):
        model, device_model = load_pendulum(
            option=f'integrator="{integrator}"', joint='damping="0.1"'
        )
        result = rollout(device_model, feedback(), *START, 30)
    assert result.qpos.dtype == (np.float64 if double else np.float32)
    assert (result.qpos.shape, result.qvel.shape, result.ctrl.shape) == ((31, 1), (31, 1), (30, 1))
    np.testing.assert_allclose(
        result.qpos, positions_in_c(model, feedback(), *START, 30), atol=tolerance
    )


@pytest.mark.slow
def test_a_rollout_is_repeated_mjx_step_on_a_model_with_everything(float64):
    model, device_model = load_pendulum(MENAGERIE)
    qvel = np.random.default_rng(0).normal(0, 0.2, model.nv)
    result = rollout(device_model, feedback(), model.qpos0, qvel, 40)
    data = mjx.make_data(device_model).replace(qvel=jnp.array(qvel))
    step = jax.jit(mjx.step)
    for index in range(40):
        data = step(device_model, data.replace(ctrl=feedback()(data.qpos, data.qvel, index)))
    np.testing.assert_allclose(result.qpos[-1], data.qpos, atol=1e-10)
    np.testing.assert_allclose(
        result.qpos, positions_in_c(model, feedback(), model.qpos0, qvel, 40), atol=1e-5
    )
    assert 0.06 < result.qpos[-1, 2] < 0.075  # it rests on the mocap plane


@pytest.mark.slow
@pytest.mark.parametrize("remat", [False, True])
def test_gradients_match_finite_differences_of_c_mujoco(float64, remat):
    model, device_model = load_pendulum()

    def through_mjx(gain, start, mass):
        heavier = device_model.replace(body_mass=device_model.body_mass.at[1].set(mass))
        return rollout(heavier, feedback(gain), start[None], START[1], 30, remat=remat).qpos[-1, 0]

    def through_c(gain, start, mass):
        model.body_mass[1] = mass
        mujoco.mj_setConst(model, mujoco.MjData(model))
        return positions_in_c(model, feedback(gain), start, START[1], 30)[-1, 0]

    point = np.array([2.0, 0.7, 1.0])
    expected = [(through_c(*point + h) - through_c(*point - h)) / 2e-6 for h in 1e-6 * np.eye(3)]
    gradient = jax.jit(jax.grad(through_mjx, (0, 1, 2)))(*point)
    np.testing.assert_allclose(gradient, expected, rtol=1e-6)


@pytest.mark.slow
def test_a_batch_traces_once_and_matches_single_episodes():
    model, device_model = load_pendulum()

    @jax.jit
    @chex.assert_max_traces(n=1)
    def batch(given, starts):
        return jax.vmap(lambda qpos: rollout(given, feedback(), qpos, START[1], 10).qpos)(starts)

    for starts in np.random.default_rng(0).normal(size=(2, 3, 1)):
        expected = [positions_in_c(model, feedback(), qpos, START[1], 10) for qpos in starts]
        np.testing.assert_allclose(batch(device_model, starts), expected, atol=1e-5)


@pytest.mark.slow
def test_leapfrog_is_second_order_and_substeps_refine_it(float64):
    exact = positions_in_c(load_pendulum(option='integrator="RK4"')[0], lambda *_: 1.0, *START, 40)[
        -1
    ]
    model = load_pendulum()[1]

    def error(scheme, substeps):
        finer = model.tree_replace({"opt.timestep": model.opt.timestep / substeps})
        result = rollout(
            finer, lambda *_: jnp.ones(1), *START, 40, scheme=scheme, substeps=substeps
        )
        return abs(result.qpos[-1] - exact).item()

    assert error("leapfrog", 1) / error("leapfrog", 2) == pytest.approx(4, rel=0.05)
    assert error("mujoco", 1) > 20 * error("leapfrog", 1)


@pytest.mark.slow
def test_records_do_not_lag_and_the_last_action_has_a_gradient():
    model = load_pendulum()[1]

    def ends(ctrl):
        result = rollout(model, lambda q, v, i: ctrl[i], *START, 5, record=lambda d: d.site_xpos[0])
        return result.recorded[-1, 0], result

    gradient, result = jax.jit(jax.grad(ends, has_aux=True))(jnp.ones((5, 1)))
    np.testing.assert_allclose(result.recorded[:, 0], -0.5 * np.sin(result.qpos[:, 0]), atol=1e-6)
    assert abs(gradient[-1, 0]) > 1e-5


def test_policy_state_is_carried():
    def counting(qpos, qvel, index, state):
        return state["total"][None], {"total": state["total"] + index}

    result = rollout(load_pendulum()[1], counting, *START, 4, policy_state={"total": jnp.zeros(())})
    assert result.ctrl[:, 0].tolist() == [0, 0, 1, 3]
    assert result.policy_state == {"total": 6}


@pytest.mark.slow
def test_noise_is_a_random_walk_of_the_given_size():
    model = load_pendulum(option='gravity="0 0 0"')[1]

    def final_speed(key):
        noise = Noise(key, qvel=0.1)
        return rollout(model, lambda *_: jnp.zeros(1), *START, 25, noise=noise).qvel[-1, 0]

    speeds = jax.vmap(final_speed)(jax.random.split(jax.random.key(0), 4000))
    assert speeds.std() == pytest.approx(0.5, rel=0.05)
    assert speeds.mean() == pytest.approx(0.2, abs=0.03)


@pytest.mark.slow
def test_forces_are_applied_and_kept_and_noise_can_vary_by_step():
    model, device_model = load_pendulum()
    sizes = np.zeros((4, 1))
    sizes[2] = 0.5

    def law(qpos, qvel, ctrl, time):
        force = -3 * qpos - 0.2 * qvel + ctrl * time
        return force, {"force": force, "time": time}

    noise = Noise(jax.random.key(0), qvel=sizes)
    result = rollout(device_model, feedback(), *START, 4, substeps=3, forces=law, noise=noise)
    np.testing.assert_allclose(result.kept["time"], 0.01 * np.arange(12).reshape(4, 3), atol=1e-7)

    data = mujoco.MjData(model)
    for index in range(4):
        data.qpos = result.qpos[index]
        data.qvel = result.qvel[index]
        data.ctrl = result.ctrl[index]
        for force in result.kept["force"][index]:
            data.qfrc_applied = law(data.qpos, data.qvel, data.ctrl, data.time)[0]
            np.testing.assert_allclose(force, data.qfrc_applied, atol=1e-5)
            mujoco.mj_step(model, data)
        np.testing.assert_allclose(result.qpos[index + 1], data.qpos, atol=1e-6)
        assert (abs(result.qvel[index + 1] - data.qvel) > 1e-5) == (index == 2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"qpos": np.zeros((4, 1))}, "qpos has shape.*vmap"),
        ({"qvel": np.zeros(2)}, "qvel has shape"),
        ({"policy": lambda *_: jnp.zeros(3)}, "ctrl has shape"),
        ({"noise": 0.1}, "Give noise as Noise"),
        ({"noise": Noise(jax.random.key(0), qvel=np.ones(3))}, "noise.qvel has shape"),
        ({"steps": 0}, "positive integer"),
        ({"substeps": 1.5}, "positive integer"),
        ({"scheme": "verlet"}, "Unknown scheme"),
        ({"model": mujoco.MjModel.from_xml_string("<mujoco/>")}, "put_model"),
    ],
)
def test_bad_arguments_are_named(change, message):
    good = {
        "model": load_pendulum()[1],
        "policy": feedback(),
        "qpos": START[0],
        "qvel": START[1],
        "steps": 3,
    }
    with pytest.raises(InputError, match=message):
        rollout(**good | change)


def test_leapfrog_is_refused_for_a_model_with_rk4():
    _, model = load_pendulum(option='integrator="RK4"')
    with pytest.raises(InputError, match="this model uses RK4"):
        rollout(model, feedback(), *START, 3, scheme="leapfrog")


def test_a_start_that_is_no_single_state_is_refused():
    _, model = sled()
    data = mjx.make_data(model, impl="jax")
    with pytest.raises(InputError, match="data=data"):
        rollout(model, lambda *_: jnp.zeros(1), data, steps=1)
    with pytest.raises(InputError, match="xfrc_applied has shape"):
        rollout(model, lambda *_: jnp.zeros(1), steps=1, data=data.replace(xfrc_applied=data.qvel))
