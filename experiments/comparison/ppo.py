"""PPO from rejax, on our environment: our observations, our loss and our network's shape."""

import functools
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import rejax
from gymnax.environments.spaces import Box
from harness.jobs import Result, stored

from comparison.gradients import ours
from comparison.measures import final_figures, learning, summarise, trial
from comparison.study import Study
from mjx_insert import Environment, make_environment
from mjx_insert.controller.mlp import forward
from mjx_insert.insertion.task.environment import EnvironmentState, PolicyController

TIMES_OUR_STEPS = 100
SWEEP_STEPS = 2_000_000
CURVE_EPISODES, CHECKS = 256, 80


class Settings(NamedTuple):
    """What the sweep varies."""

    learning_rate: float = 3e-3
    action_scale: float = 0.1
    """The first exploration noise, in units of our network's outputs."""
    gamma: float = 0.99
    episodes: int = 128
    """Collected for each round of updates."""
    shaped: bool = True
    """Charges the goal terms as they change, not at the end. Only a constant differs."""
    pull: float = 0.0
    """The share of the goal terms that every step is also charged."""
    cap: float | None = None
    """The most that a step costs beside the goal terms, so that collisions deter less."""
    hidden_units: tuple[int, ...] | None = None
    """None for those of our network."""
    decay_steps: int = SWEEP_STEPS
    """The length of the learning rate's first decay."""


SWEEP = {
    "middle": Settings(),
    "rate_0.001": Settings(learning_rate=1e-3),
    "scale_0.3": Settings(action_scale=0.3),
    "gamma_0.9": Settings(gamma=0.9),
    "episodes_32": Settings(learning_rate=1e-3, episodes=32),
    "unshaped": Settings(shaped=False),
}


class Adapter:
    """Our environment under the names that rejax reads."""

    default_params = SimpleNamespace()

    def __init__(self, environment: Environment, settings: Settings) -> None:
        self.environment, self.settings = environment, settings

    def __deepcopy__(self, memo: Any) -> "Adapter":
        return self  # rejax copies its arguments, and nothing here changes

    def action_space(self, params: Any) -> Box:
        reach = 3 / self.settings.action_scale
        return Box(-reach, reach, np.shape(self.environment.torque_limit))

    def observation_space(self, params: Any) -> Box:
        return Box(-np.inf, np.inf, (self.environment.observation_size,))

    def reset(self, key: jax.Array, params: Any) -> tuple[jax.Array, EnvironmentState]:
        state = self.environment.reset(key)
        return state.observation, state

    def advance(
        self, state: EnvironmentState, action: jax.Array
    ) -> tuple[EnvironmentState, jax.Array]:
        """The next state, and the reward."""
        command = self.environment.command(state, self.settings.action_scale * action)
        after = self.environment.step(state, command)
        shaping = (1 + self.settings.pull) * self._potential(after) - self._potential(state)
        cost = after.cost
        if self.settings.cap is not None:
            due = after.done | (after.step == self.environment.task.workcell.steps)
            cost = jnp.minimum(cost, due * after.goal_cost + self.settings.cap)
        return after, -(cost + self.settings.shaped * shaping)

    def _potential(self, state: EnvironmentState) -> jax.Array:
        """The goal's cost, until the environment itself has charged it."""
        workcell = self.environment.task.workcell
        riding = (state.step >= workcell.steps) & (state.step <= workcell.held_steps)
        return jnp.where(state.done | riding, 0, state.goal_cost)


class LockstepPPO(rejax.PPO):
    """All episodes end together, so the cost of a reset is paid once and not at every step."""

    @property
    def vmap_step(self) -> Callable[..., tuple]:
        def step(
            keys: jax.Array, states: EnvironmentState, actions: jax.Array, params: Any
        ) -> tuple:
            after, rewards = jax.vmap(self.env.advance)(states, actions)
            states = jax.lax.cond(
                after.done[0], lambda: self.vmap_reset(keys, params)[1], lambda: after
            )
            return states.observation, states, rewards, after.done, None

        return step


@stored
def ppo_trial(study: Study, choice: str) -> Result:
    """A shorter training on `conveyor`, with one entry of the sweep."""
    environment = make_environment("conveyor", "auto")
    controller, points = train(environment, SWEEP[choice], SWEEP_STEPS, 0)
    return trial(choice, environment.task.workcell.cell, controller, points)


@stored
def ppo(study: Study, name: str, seed: int) -> Result:
    """The sweep's best settings, for at least 100 times the steps that we need to reach 1 mm."""
    choice, steps = "middle", 50_000
    if not study.quick:
        choice = min(SWEEP, key=lambda each: ppo_trial(study, each)["error_mm"])
        needed = summarise([ours(study, name, each) for each in study.seeds])["steps_to_1mm"]
        steps = TIMES_OUR_STEPS * needed
    environment = make_environment(name, "auto")
    controller, points = train(environment, SWEEP[choice], steps, seed)
    return final_figures(environment.task.workcell.cell, controller, study.episodes) | learning(
        points
    )


def train(
    environment: Environment, settings: Settings, steps: int, seed: int
) -> tuple[PolicyController, list[Result]]:
    """The best policy without its exploration noise, and such policies' error as training went.

    The best has the least error, or in a cycle the least loss, since the error ignores the return.
    """
    cell = environment.task.workcell.cell
    size, epochs, minibatches = settings.episodes * environment.steps, 4, 8
    adapter, iterations, began = Adapter(environment, settings), -(-steps // size), time.monotonic()
    algorithm = LockstepPPO.create(
        env=adapter,
        agent_kwargs={"hidden_layer_sizes": settings.hidden_units or cell.training.hidden_units},
        learning_rate=_schedule(settings, steps, epochs * minibatches / size),
        **{"num_envs": settings.episodes, "num_steps": environment.steps},
        **{"num_epochs": epochs, "num_minibatches": minibatches},
        **{"gamma": settings.gamma, "gae_lambda": 0.9},
        **{"ent_coef": 0.0, "max_grad_norm": 0.5, "normalize_rewards": True},
    )

    @jax.jit
    def learn(state: Any, count: int) -> tuple[Any, Result]:
        state = jax.lax.fori_loop(0, count, lambda _, now: algorithm.train_iteration(now), state)
        return state, _assess(adapter, _layers(state), state.rng)

    state = jax.jit(algorithm.init_state)(jax.random.PRNGKey(seed))
    # rejax begins some floats as integers, and some as weak types, which would compile twice.
    state = state.replace(rew_rms_state=optax.tree.cast(state.rew_rms_state, jnp.float32))
    state = jax.device_get(state)
    points, done, best = [], 0, (np.inf, state)
    for mark in np.unique(np.geomspace(1, iterations, CHECKS).round().astype(int)).tolist():
        (state, means), done = learn(state, mark - done), mark
        point = {"steps": done * size} | {key: float(mean) for key, mean in means.items()}
        points.append(point | {"seconds": time.monotonic() - began})
        miss = point["loss" if cell.cycle else "error_mm"]
        best = (miss, state) if miss < best[0] else best
    *hidden, last = jax.tree.map(lambda leaf: np.asarray(leaf, float), _layers(best[1]))
    layers = (*hidden, (settings.action_scale * last[0], settings.action_scale * last[1]))
    return environment.controller(functools.partial(forward, layers), outputs=True), points


def _schedule(settings: Settings, steps: int, updates_per_step: float) -> optax.Schedule:
    """The sweep's decay, then a gentler one. One decay over a long budget makes PPO diverge."""
    peak, decay = settings.learning_rate, settings.decay_steps
    first, rest = (int(each * updates_per_step) for each in (decay, steps - decay))
    early = optax.cosine_decay_schedule(peak, first, 0.01)
    late = optax.cosine_decay_schedule(0.03 * peak, max(rest, 1), 0.01)
    return optax.join_schedules([early, late], [first]) if rest > 0 else early


def _layers(state: Any) -> list[tuple[jax.Array, jax.Array]]:
    actor = state.actor_ts.params["params"]
    dense = (*actor["features"].values(), actor["action_mean"])
    return [(layer["kernel"], layer["bias"]) for layer in dense]


def _assess(adapter: Adapter, layers: list[tuple], key: jax.Array) -> Result:
    def act(state: EnvironmentState, _: None) -> tuple[EnvironmentState, jax.Array]:
        after = adapter.advance(state, forward(layers, state.observation))[0]
        return after, after.cost

    def episode(key: jax.Array) -> Result:
        start = adapter.environment.reset(key)
        end, costs = jax.lax.scan(act, start, length=adapter.environment.steps)
        return {"error_mm": end.error_mm, "loss": costs.sum()}

    return jax.tree.map(jnp.mean, jax.vmap(episode)(jax.random.split(key, CURVE_EPISODES)))
