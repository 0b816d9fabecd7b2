"""Check `mjx_insert.step` and its gradient, feature by feature, for docs/gradients.md.

Compiling takes most of the time, so the scenes of a group share one model and never touch.
A state here is one vector: `qpos`, and then `qvel`.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import tyro
from harness.markdown import table_header, table_line

import mjx_insert
from mjx_insert.physics.common._mjx import mjx

QUICK_COMPILE: dict[str, str | int | bool] = {
    "xla_cpu_opt_preset": "CPU_OPT_PRESET_FAST_COMPILE",
    "xla_backend_optimization_level": 0,
    "xla_llvm_disable_expensive_passes": True,
}
"""XLA's options for a short compile, at the cost of a slower program."""
STEPS = 20
"""The number of physics steps from the first state to the last."""
DIRECTIONS = 6
"""The number of random directions in which central differences check the gradient."""
EPSILON = 1e-7
"""The step size of those differences."""

FLOOR = '<geom type="plane" size="1 1 1" condim="1" friction="0.4"/>'
TABLE = '<geom type="box" size="0.5 0.5 0.1" pos="0 0 -0.1" friction="0.4"/>'
TERRAIN = '<geom type="hfield" hfield="slope" pos="0 0 -0.01" friction="0.4"/>'
ASSETS = """<asset><mesh name="gem" vertex=".1 0 -.05  -.05 .08 -.05  -.05 -.08 -.05  0 0 .1"/>
  <hfield name="slope" nrow="2" ncol="2" size="1 1.3 .02 .1" elevation="0 1 0 1"/></asset>"""
BALL = 'size="0.05"'
BOX = 'type="box" size="0.08 0.06 0.05"'
CAPSULE = 'type="capsule" size="0.05 0.1" euler="0 90 20"'
CYLINDER = 'type="cylinder" size="0.08 0.05"'
GEM = 'type="mesh" mesh="gem"'
THROWN = "0.8 0.3 -0.2 1 -2 3"
STILL = "0 0 0 0 0 0"
LINKAGE = """<default><geom size="0.04" pos="0.1 0 0" contype="0"/></default><worldbody>
  <site name="origin"/>
  <body name="a"><joint name="a" axis="0 1 0" {hinge}/><geom/>
    <body name="b" pos="0.2 0 0.1"><joint name="b" axis="0 1 1"/><geom/>
      <site name="b" pos="0 .1 0"/>
      <body name="c" pos="0.2 0 0"><joint name="c" type="ball" {ball}/><geom/><site name="c"/>
  </body></body></body></worldbody>
  <tendon><fixed name="t" {tendon}><joint joint="a" coef="1"/><joint joint="b" coef="0.5"/></fixed>
    <spatial name="s"><site site="origin"/><site site="b"/></spatial></tendon>
  <equality>{equality}</equality><actuator><motor joint="b"/>{actuator}</actuator>"""


class Group(NamedTuple):
    """Scenes that share their physics options, and so one compiled model."""

    option: str
    """The attributes of MJCF's `<option>`."""
    scenes: dict[str, str]
    """Each scene's MJCF, by its title."""


def dropped(geom: str, qvel: str = THROWN, ground: str = FLOOR) -> str:
    """Return the MJCF of a free body that starts just inside the ground."""
    return f"""{ASSETS}<worldbody>{ground}<body pos="0.01 0.02 0.0497"><freejoint/>
      <geom {geom} friction="0.5 0.02 0.01"/></body></worldbody>
      <keyframe><key qvel="{qvel}"/></keyframe>"""


def linkage(qvel: str = "1 -2 1 2 -1", **parts: str) -> str:
    """Return the MJCF of two hinges, a ball joint and two tendons, with `parts` in `LINKAGE`."""
    empty = dict.fromkeys(["hinge", "ball", "tendon", "equality", "actuator"], "")
    return LINKAGE.format_map(empty | parts) + f'<keyframe><key qvel="{qvel}"/></keyframe>'


LIMITS = linkage(hinge='range="-1 1"', ball='range="0 2"', tendon='range="-0.01 0.01"')
SERVOS = """<position joint="c" gear="0 1 0" kp="2"/>
  <position site="c" refsite="origin" gear="0 0 1 1 0 0" kp="2"/>"""
SPHERES = {f"sphere, condim {n}": dropped(f'{BALL} condim="{n}"') for n in (3, 4, 6)}
GROUPS = {
    "joints": Group(
        "",
        {
            "hinge, ball and tendon limits": LIMITS,
            "joint and tendon friction": linkage(
                hinge='frictionloss=".3"', tendon='frictionloss=".1"'
            ),
            "joint equality": linkage(equality='<joint joint1="a" joint2="b" polycoef="0 1 2"/>'),
            "tendon equality": linkage(equality='<tendon tendon1="t" tendon2="s"/>'),
            "connect": linkage(equality='<connect body1="c" anchor="0.1 0 0"/>'),
            "weld": linkage(equality='<weld body1="c"/>'),
            "ball spring and servos, from rest": linkage(
                "0 0 0 0 0", ball='stiffness="3"', actuator=SERVOS
            ),
            "solimp of power 2.5": linkage(hinge='range="-1 1" solimplimit=".9 .95 .001 .5 2.5"'),
        },
    ),
    "pyramidal": Group(
        "",
        {
            "sphere, condim 1": dropped(f'{BALL} condim="1"'),
            **SPHERES,
            "capsule": dropped(CAPSULE),
            "ellipsoid": dropped('type="ellipsoid" size="0.08 0.06 0.05"'),
            "cylinder, tipping": dropped(f'{CYLINDER} euler="10 0 0"'),
            "box, sliding": dropped(BOX, "0.5 0.2 0 0 0 1"),
            "mesh": dropped(GEM),
        },
    ),
    "elliptic, implicitfast": Group(
        'cone="elliptic" integrator="implicitfast"',
        {
            **SPHERES,
            "sphere, at rest": dropped(BALL, STILL),
            "sphere, leaving with no spin": dropped(BALL, "0 0 2 0 0 0"),
            "cylinder, at rest": dropped(CYLINDER, STILL),
            "box, at rest": dropped(BOX, STILL),
        },
    ),
    "convex": Group(
        "",
        {
            "sphere on box": dropped(BALL, ground=TABLE),
            "capsule on box": dropped(CAPSULE, ground=TABLE),
            "box on box, at rest": dropped(BOX, STILL, TABLE),
            "mesh on box": dropped(GEM, ground=TABLE),
            "sphere on height field": dropped(BALL, ground=TERRAIN),
        },
    ),
    "RK4, CG, sparse": Group(
        'integrator="RK4" solver="CG" jacobian="sparse"',
        {"sphere": dropped(BALL)},
    ),
    "one iteration": Group('iterations="1"', {"capsule": dropped(CAPSULE)}),
    "two iterations": Group('iterations="2" cone="elliptic"', {"capsule": dropped(CAPSULE)}),
}


def combine_scenes(group: Group) -> tuple[mujoco.MjModel, np.ndarray, np.ndarray]:
    """Return one model of all the scenes, its first state, and the scene of each entry of that."""
    option = f"<option {group.option}/>"
    world = mujoco.MjSpec.from_string(f"<mujoco>{option}</mujoco>")
    parts = []
    for index, scene in enumerate(group.scenes.values()):
        spec = mujoco.MjSpec.from_string(f"<mujoco>{option}{scene}</mujoco>")
        parts.append(spec.copy().compile())
        spec.delete(spec.keys[0])
        # A collision bit for each scene keeps the scenes from touching.
        for geom in spec.geoms:
            geom.contype <<= index
            geom.conaffinity = geom.contype
        world.attach(spec, prefix=f"{index}/", frame=world.worldbody.add_frame())
    model = world.compile()
    qvel = np.concatenate([part.key_qvel[0] for part in parts])
    indices = np.arange(len(parts))
    qpos_scene = np.repeat(indices, [part.nq for part in parts])
    qvel_scene = np.repeat(indices, [part.nv for part in parts])
    return model, np.concatenate([model.qpos0, qvel]), np.concatenate([qpos_scene, qvel_scene])


def simulate_in_c(model: mujoco.MjModel, start: np.ndarray) -> np.ndarray:
    """Return the last state in C MuJoCo."""
    data = mujoco.MjData(model)
    data.qpos, data.qvel = np.split(start, [model.nq])
    mujoco.mj_step(model, data, STEPS)
    return np.concatenate([data.qpos, data.qvel])


def compile_gradient(
    model: mujoco.MjModel, weights: np.ndarray
) -> Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]:
    """Return a function from the first state to the gradient of `weights @ last`, and `last`."""
    device_model = mjx_insert.put_model(model)

    def step(data: mjx.Data, _: None) -> tuple[mjx.Data, None]:
        return mjx_insert.step(device_model, data, engine="mjx"), None

    def weighted_sum(start: jax.Array) -> tuple[jax.Array, jax.Array]:
        data = mjx.make_data(device_model).replace(qpos=start[: model.nq], qvel=start[model.nq :])
        data, _ = jax.lax.scan(step, data, length=STEPS)
        last = jnp.concatenate([data.qpos, data.qvel])
        return weights @ last, last

    compiled = jax.jit(jax.grad(weighted_sum, has_aux=True), compiler_options=QUICK_COMPILE)
    return lambda start: jax.device_get(compiled(start))


def relative_error(result: np.ndarray, expected: np.ndarray) -> float:
    """Return the norm of the difference, as a fraction of the norm of `expected`."""
    return float(np.linalg.norm(result - expected) / np.linalg.norm(expected))


def check_group(group: Group) -> dict[str, list[float]]:
    """Return four relative errors for each scene, by its title.

    They compare our last state with C MuJoCo's, our gradient with differences of C MuJoCo and of
    our own step, and our gradient in float32 with that in float64.
    """
    model, start, scene_of = combine_scenes(group)
    weights, *directions = np.random.default_rng(0).normal(size=(1 + DIRECTIONS, start.size))
    perturbations = EPSILON * np.array(directions)

    def central_differences(simulate: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        changes = [simulate(start + each) - simulate(start - each) for each in perturbations]
        return weights * np.array(changes) / 2

    gradient_float32, _ = compile_gradient(model, weights)(start)
    # A difference would magnify whatever the solver leaves undone.
    model.opt.tolerance = 0
    with jax.enable_x64():
        gradient_and_last = compile_gradient(model, weights)

        def simulate(state: np.ndarray) -> np.ndarray:
            _, last = gradient_and_last(state)
            return last

        gradient, last = gradient_and_last(start)
        own_changes = central_differences(simulate)
    c_last = simulate_in_c(model, start)
    c_changes = central_differences(lambda state: simulate_in_c(model, state))

    errors = {}
    for index, title in enumerate(group.scenes):
        entries = scene_of == index
        predicted = perturbations[:, entries] @ gradient[entries]
        errors[title] = [
            relative_error(last[entries], c_last[entries]),
            relative_error(predicted, c_changes[:, entries].sum(axis=1)),
            relative_error(predicted, own_changes[:, entries].sum(axis=1)),
            relative_error(gradient_float32[entries], gradient[entries]),
        ]
    return errors


def main(groups: tuple[str, ...] = tuple(GROUPS)) -> None:
    """Print a Markdown table of relative errors, one group at a time.

    Args:
        groups: The names of the groups of scenes to check.
    """
    print(table_header(["Group", "Scene", "Value, C", "Gradient, C", "Gradient, own", "float32"]))
    for name in groups:
        for title, errors in check_group(GROUPS[name]).items():
            cells = [f"{error:.0e}" for error in errors]
            print(table_line([name, title, *cells]), flush=True)
        jax.clear_caches()


if __name__ == "__main__":
    tyro.cli(main)
