import chex
import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from mjx_insert import InputError, Noise, rollout
from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.common.state import integrate_pos

pytestmark = pytest.mark.usefixtures("quick_compiles")
PENDULUM = """<mujoco><option timestep="0.01" {option}/><worldbody><body>
  <joint name="hinge" axis="0 1 0" {joint}/><geom size="0.05" pos="0 0 -0.5" mass="1"/>
  <site name="end" pos="0 0 -0.5"/>
</body></worldbody><actuator><motor joint="hinge"/></actuator></mujoco>"""

# A free body that lands, a ball joint, a joint limit, a mocap body and a filtered actuator.
MENAGERIE = """<mujoco><option timestep="0.005"/><worldbody>
  <body mocap="true" pos="0 0 0.02"><geom type="plane" size="1 1 1"/></body>
  <body pos="0 0 0.08"><freejoint/><geom size="0.05"/></body>
  <body pos="1 0 1"><joint type="ball"/>
    <geom size="0.05" pos="0.1 0 0" contype="0" conaffinity="0"/>
    <body pos="0.2 0 0"><joint name="slide" type="slide" range="-0.002 0.002"/>
      <geom size="0.05" contype="0" conaffinity="0"/></body></body>
</worldbody><actuator><general joint="slide" dyntype="filter" dynprm="0.02"/></actuator></mujoco>"""

START = np.array([0.7]), np.array([0.2])


def load(xml=PENDULUM, option="", joint=""):
    model = mujoco.MjModel.from_xml_string(xml.format(option=option, joint=joint))
    return model, mjx.put_model(model, impl="jax")


def feedback(gain=2.0):
    return lambda qpos, qvel, index: (
        5 * np.ones(1) - gain * qpos[-1:] - 0.1 * qvel[-1:] + 0.01 * index
    )


def in_c(model, policy, qpos, qvel, steps):
    data = mujoco.MjData(model)
    data.qpos, data.qvel = qpos, qvel
    rows = [data.qpos.copy()]
    for index in range(steps):
        data.ctrl = policy(data.qpos, data.qvel, index)
        mujoco.mj_step(model, data)
        rows.append(data.qpos.copy())
    return np.array(rows)


@pytest.fixture
def float64():
    with jax.enable_x64():
        yield


@pytest.mark.parametrize("integrator", ["Euler", "RK4", "implicitfast"])
@pytest.mark.parametrize(("double", "tolerance"), [(False, 1e-5), (True, 1e-12)])
def test_values_match_c_mujoco(integrator, double, tolerance):
    with jax.enable_x64(double):
        model, device_model = load(option=f'integrator="{integrator}"', joint='damping="0.1"')
        result = rollout(device_model, feedback(), *START, 30)
    assert result.qpos.dtype == (np.float64 if double else np.float32)
    assert (result.qpos.shape, result.qvel.shape, result.ctrl.shape) == ((31, 1), (31, 1), (30, 1))
    np.testing.assert_allclose(result.qpos, in_c(model, feedback(), *START, 30), atol=tolerance)


def test_it_is_repeated_mjx_step_on_a_model_with_everything(float64):
    model, device_model = load(MENAGERIE)
    qvel = np.random.default_rng(0).normal(0, 0.2, model.nv)
    result = rollout(device_model, feedback(), model.qpos0, qvel, 40)
    data, step = mjx.make_data(device_model).replace(qvel=jnp.array(qvel)), jax.jit(mjx.step)
    for index in range(40):
        data = step(device_model, data.replace(ctrl=feedback()(data.qpos, data.qvel, index)))
    np.testing.assert_allclose(result.qpos[-1], data.qpos, atol=1e-10)
    np.testing.assert_allclose(
        result.qpos, in_c(model, feedback(), model.qpos0, qvel, 40), atol=1e-5
    )
    assert 0.06 < result.qpos[-1, 2] < 0.075  # it rests on the mocap plane


@pytest.mark.parametrize("remat", [False, True])
def test_gradients_match_finite_differences_of_c_mujoco(float64, remat):
    model, device_model = load()

    def through_mjx(gain, start, mass):
        heavier = device_model.replace(body_mass=device_model.body_mass.at[1].set(mass))
        return rollout(heavier, feedback(gain), start[None], START[1], 30, remat=remat).qpos[-1, 0]

    def through_c(gain, start, mass):
        model.body_mass[1] = mass
        mujoco.mj_setConst(model, mujoco.MjData(model))
        return in_c(model, feedback(gain), start, START[1], 30)[-1, 0]

    point = np.array([2.0, 0.7, 1.0])
    expected = [(through_c(*point + h) - through_c(*point - h)) / 2e-6 for h in 1e-6 * np.eye(3)]
    gradient = jax.jit(jax.grad(through_mjx, (0, 1, 2)))(*point)
    np.testing.assert_allclose(gradient, expected, rtol=1e-6)


def test_a_batch_traces_once_and_matches_single_episodes():
    model, device_model = load()

    @jax.jit
    @chex.assert_max_traces(n=1)
    def batch(given, starts):
        return jax.vmap(lambda qpos: rollout(given, feedback(), qpos, START[1], 10).qpos)(starts)

    for starts in np.random.default_rng(0).normal(size=(2, 3, 1)):
        expected = [in_c(model, feedback(), qpos, START[1], 10) for qpos in starts]
        np.testing.assert_allclose(batch(device_model, starts), expected, atol=1e-5)


def test_leapfrog_is_second_order_and_substeps_refine_it(float64):
    exact = in_c(load(option='integrator="RK4"')[0], lambda *_: 1.0, *START, 40)[-1]
    model = load()[1]

    def error(scheme, substeps):
        finer = model.tree_replace({"opt.timestep": model.opt.timestep / substeps})
        result = rollout(
            finer, lambda *_: jnp.ones(1), *START, 40, scheme=scheme, substeps=substeps
        )
        return abs(result.qpos[-1] - exact).item()

    assert error("leapfrog", 1) / error("leapfrog", 2) == pytest.approx(4, rel=0.05)
    assert error("mujoco", 1) > 20 * error("leapfrog", 1)


def test_displace_matches_mujoco_and_has_a_gradient_at_rest(float64):
    model, device_model = load(MENAGERIE)
    qpos = model.qpos0.copy()
    for change in np.random.default_rng(0).normal(size=(5, model.nv)):
        moved = integrate_pos(device_model, jnp.array(qpos), jnp.array(change))
        mujoco.mj_integratePos(model, qpos, change, 1.0)
        np.testing.assert_allclose(moved, qpos, atol=1e-12)
    derivatives = jax.jacrev(integrate_pos, 2)(
        device_model, jnp.array(model.qpos0), jnp.zeros(model.nv)
    )
    np.testing.assert_allclose(derivatives[4:7, 3:6], np.eye(3) / 2, atol=1e-7)


def test_records_do_not_lag_and_the_last_action_has_a_gradient():
    model = load()[1]

    def ends(ctrl):
        result = rollout(model, lambda q, v, i: ctrl[i], *START, 5, record=lambda d: d.site_xpos[0])
        return result.recorded[-1, 0], result

    gradient, result = jax.jit(jax.grad(ends, has_aux=True))(jnp.ones((5, 1)))
    np.testing.assert_allclose(result.recorded[:, 0], -0.5 * np.sin(result.qpos[:, 0]), atol=1e-6)
    assert abs(gradient[-1, 0]) > 1e-5


def test_policy_state_is_carried():
    def counting(qpos, qvel, index, state):
        return state["total"][None], {"total": state["total"] + index}

    result = rollout(load()[1], counting, *START, 4, policy_state={"total": jnp.zeros(())})
    assert result.ctrl[:, 0].tolist() == [0, 0, 1, 3]
    assert result.policy_state == {"total": 6}


def test_noise_is_a_random_walk_of_the_given_size():
    model = load(option='gravity="0 0 0"')[1]

    def final_speed(key):
        noise = Noise(key, qvel=0.1)
        return rollout(model, lambda *_: jnp.zeros(1), *START, 25, noise=noise).qvel[-1, 0]

    speeds = jax.vmap(final_speed)(jax.random.split(jax.random.key(0), 4000))
    assert speeds.std() == pytest.approx(0.5, rel=0.05)
    assert speeds.mean() == pytest.approx(0.2, abs=0.03)


def test_forces_are_applied_and_kept_and_noise_can_vary_by_step():
    model, device_model = load()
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
        data.qpos, data.qvel = result.qpos[index], result.qvel[index]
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
        "model": load()[1],
        "policy": feedback(),
        "qpos": START[0],
        "qvel": START[1],
        "steps": 3,
    }
    with pytest.raises(InputError, match=message):
        rollout(**good | change)
