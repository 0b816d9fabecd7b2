"""PPO from rejax, on our environment: our observations, our loss and our network's shape."""

import functools
import math
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
import rejax
from gymnax.environments.spaces import Box
from harness.jobs import stored
from jaxtyping import PyTree

from comparison.backpropagation import ours
from comparison.study import (
    CurvePoint,
    Study,
    SweepTrial,
    final_metrics,
    geometric_counts,
    summarise,
    sweep_trial,
    training_effort,
)
from mjx_insert import Environment, make_environment
from mjx_insert.controller.mlp import Layer, forward
from mjx_insert.insertion.task.environment import EnvironmentState, PolicyController

TIMES_OUR_STEPS = 100
"""PPO's budget, as a multiple of the simulation steps that our method needs to reach 1 mm."""
SWEEP_STEPS = 2_000_000
"""The simulation steps for each entry of the sweep."""
EVALUATIONS = 80
"""The largest number of points on a learning curve."""
EVALUATION_EPISODES = 256
"""The number of episodes behind each point of a learning curve."""
EPOCHS = 4
MINIBATCHES = 8

type _Transition = tuple[jax.Array, EnvironmentState, jax.Array, jax.Array, None]
"""A step's observation, state, reward, end flag and info, in the order of gymnax."""


class Hyperparameters(NamedTuple):
    """The settings of PPO that the sweeps vary."""

    learning_rate: float = 3e-3
    """The peak learning rate."""
    action_scale: float = 0.1
    """The initial exploration noise, in units of our network's outputs."""
    gamma: float = 0.99
    """The discount factor."""
    episodes: int = 128
    """The number of episodes collected for each round of updates."""
    shaped: bool = True
    """Whether to charge the goal terms as they change, not at the end. Only a constant differs."""
    dense_goal: float = 0.0
    """The fraction of the goal terms that every step is also charged."""
    cost_cap: float | None = None
    """The most that a step costs beside the goal terms, so that collisions deter less."""
    hidden_units: tuple[int, ...] | None = None
    """The sizes of the hidden layers, or None for those of our network."""
    decay_steps: int = SWEEP_STEPS
    """The length of the learning rate's first decay, in simulation steps."""


SWEEP = {
    "middle": Hyperparameters(),
    "rate_0.001": Hyperparameters(learning_rate=1e-3),
    "scale_0.3": Hyperparameters(action_scale=0.3),
    "gamma_0.9": Hyperparameters(gamma=0.9),
    "episodes_32": Hyperparameters(learning_rate=1e-3, episodes=32),
    "unshaped": Hyperparameters(shaped=False),
}
"""The entries of the sweep on `conveyor`, by name."""


class GymnaxAdapter:
    """Our environment behind the parts of the gymnax interface that rejax uses."""

    default_params = SimpleNamespace()

    def __init__(self, environment: Environment, settings: Hyperparameters) -> None:
        self.environment = environment
        self.settings = settings

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        # rejax copies its arguments, and nothing here changes.
        return self

    def action_space(self, params: object) -> Box:
        """Return the bounds of the actions, which scale to network outputs within ±3."""
        bound = 3 / self.settings.action_scale
        return Box(-bound, bound, np.shape(self.environment.torque_limit))

    def observation_space(self, params: object) -> Box:
        """Return the unbounded space of our network's inputs."""
        return Box(-np.inf, np.inf, (self.environment.observation_size,))

    def reset(self, key: jax.Array, params: object) -> tuple[jax.Array, EnvironmentState]:
        """Return the first observation and state of a new episode."""
        state = self.environment.reset(key)
        return state.observation, state

    def advance(
        self, state: EnvironmentState, action: jax.Array
    ) -> tuple[EnvironmentState, jax.Array]:
        """Return the next state and the reward, without a reset at the episode's end."""
        settings = self.settings
        command = self.environment.command(state, settings.action_scale * action)
        after = self.environment.step(state, command)
        cost = after.cost
        if settings.cost_cap is not None:
            goal_due = after.done | (after.step == self.environment.task.workcell.steps)
            cost = jnp.minimum(cost, goal_due * after.goal_cost + settings.cost_cap)
        if settings.shaped:
            cost += (1 + settings.dense_goal) * self._potential(after) - self._potential(state)
        return after, -cost

    def _potential(self, state: EnvironmentState) -> jax.Array:
        """Return the goal's cost, or zero where the environment itself has charged it."""
        workcell = self.environment.task.workcell
        riding = (state.step >= workcell.steps) & (state.step <= workcell.held_steps)
        return jnp.where(state.done | riding, 0, state.goal_cost)


class LockstepPPO(rejax.PPO):
    """PPO whose episodes all end together, so that a reset is paid for once, not at every step."""

    @property
    def vmap_step(self) -> Callable[..., _Transition]:
        """The function that steps the whole batch, and resets it when it is done."""

        def step(
            keys: jax.Array, states: EnvironmentState, actions: jax.Array, params: object
        ) -> _Transition:
            def reset() -> EnvironmentState:
                _, fresh = self.vmap_reset(keys, params)
                return fresh

            after, rewards = jax.vmap(self.env.advance)(states, actions)
            states = jax.lax.cond(after.done[0], reset, lambda: after)
            return states.observation, states, rewards, after.done, None

        return step


@stored
def ppo_trial(study: Study, choice: str) -> SweepTrial:
    """Train PPO briefly on `conveyor`, with one entry of the sweep."""
    environment = make_environment("conveyor", "auto")
    controller, curve = train(environment, SWEEP[choice], SWEEP_STEPS, seed=0)
    return sweep_trial(choice, environment.task.workcell.cell, controller, curve)


@stored
def ppo(study: Study, name: str, seed: int) -> dict[str, object]:
    """Train PPO on a preset with the sweep's best entry, for its whole budget, and score it."""
    if study.quick:
        choice = "middle"
        steps = 50_000
    else:
        choice = min(SWEEP, key=lambda entry: ppo_trial(study, entry)["error_mm"])
        our_steps = summarise([ours(study, name, each) for each in study.seeds])["steps_to_1mm"]
        if our_steps is None:
            raise RuntimeError(f"PPO has no budget: our method never reached 1 mm on {name}.")
        steps = TIMES_OUR_STEPS * round(our_steps)
    environment = make_environment(name, "auto")
    controller, curve = train(environment, SWEEP[choice], steps, seed)
    metrics = final_metrics(environment.task.workcell.cell, controller, study.episodes)
    return {**metrics, **training_effort(curve)}


def train(
    environment: Environment, settings: Hyperparameters, steps: int, seed: int
) -> tuple[PolicyController, list[CurvePoint]]:
    """Train PPO for at least `steps` simulation steps.

    Returns:
        The best policy and the learning curve, both without exploration noise. The best policy has
        the least error, or in a cycle the least loss, since the error ignores the way home.
    """
    began = time.monotonic()
    cell = environment.task.workcell.cell
    steps_per_iteration = settings.episodes * environment.steps
    adapter = GymnaxAdapter(environment, settings)
    algorithm = LockstepPPO.create(
        env=adapter,
        agent_kwargs={"hidden_layer_sizes": settings.hidden_units or cell.training.hidden_units},
        learning_rate=_schedule(settings, steps, EPOCHS * MINIBATCHES / steps_per_iteration),
        num_envs=settings.episodes,
        num_steps=environment.steps,
        num_epochs=EPOCHS,
        num_minibatches=MINIBATCHES,
        gamma=settings.gamma,
        gae_lambda=0.9,
        ent_coef=0.0,
        max_grad_norm=0.5,
        normalize_rewards=True,
    )

    @jax.jit
    def learn(state: PyTree, count: int) -> tuple[PyTree, dict[str, jax.Array]]:
        state = jax.lax.fori_loop(0, count, lambda _, now: algorithm.train_iteration(now), state)
        return state, _evaluate(adapter, _actor_layers(state), state.rng)

    state = jax.jit(algorithm.init_state)(jax.random.PRNGKey(seed))
    # rejax begins some floats as integers, and some as weak types, which would compile twice.
    state = state.replace(rew_rms_state=optax.tree.cast(state.rew_rms_state, jnp.float32))
    state = jax.device_get(state)

    criterion = "loss" if cell.cycle else "error_mm"
    best_value = math.inf
    best_state = state
    curve = []
    done = 0
    for iterations in geometric_counts(math.ceil(steps / steps_per_iteration), EVALUATIONS):
        state, means = learn(state, iterations - done)
        done = iterations
        measured = {key: float(mean) for key, mean in means.items()}
        seconds = time.monotonic() - began
        curve.append({"steps": done * steps_per_iteration, **measured, "seconds": seconds})
        if measured[criterion] < best_value:
            best_value = measured[criterion]
            best_state = state

    layers = jax.tree.map(lambda leaf: np.asarray(leaf, float), _actor_layers(best_state))
    weights, bias = layers[-1]
    layers[-1] = (settings.action_scale * weights, settings.action_scale * bias)
    return environment.controller(functools.partial(forward, layers), outputs=True), curve


def _schedule(settings: Hyperparameters, steps: int, updates_per_step: float) -> optax.Schedule:
    """Return the sweep's decay, then a gentler one. One long decay makes PPO diverge."""
    early_updates = int(settings.decay_steps * updates_per_step)
    late_updates = int((steps - settings.decay_steps) * updates_per_step)
    early = optax.cosine_decay_schedule(settings.learning_rate, early_updates, 0.01)
    if late_updates <= 0:
        return early
    late = optax.cosine_decay_schedule(0.03 * settings.learning_rate, late_updates, 0.01)
    return optax.join_schedules([early, late], [early_updates])


def _actor_layers(state: PyTree) -> list[Layer]:
    """Return the layers of the actor's mean, from a training state of rejax."""
    actor = state.actor_ts.params["params"]
    dense = [*actor["features"].values(), actor["action_mean"]]
    return [(layer["kernel"], layer["bias"]) for layer in dense]


def _evaluate(adapter: GymnaxAdapter, layers: list[Layer], key: jax.Array) -> dict[str, jax.Array]:
    """Return a policy's mean `error_mm` and `loss` without exploration noise."""

    def act(state: EnvironmentState, _: None) -> tuple[EnvironmentState, jax.Array]:
        after, _reward = adapter.advance(state, forward(layers, state.observation))
        return after, after.cost

    def episode(key: jax.Array) -> dict[str, jax.Array]:
        start = adapter.environment.reset(key)
        end, costs = jax.lax.scan(act, start, length=adapter.environment.steps)
        return {"error_mm": end.error_mm, "loss": costs.sum()}

    keys = jax.random.split(key, EVALUATION_EPISODES)
    return jax.tree.map(jnp.mean, jax.vmap(episode)(keys))
