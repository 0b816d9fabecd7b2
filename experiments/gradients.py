"""Checks `mjx_insert.step` and its gradient, feature by feature, for docs/gradients.md.

Compiling takes most of the time, so the scenes of a group share one model and never touch.
"""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import tyro

import mjx_insert
from mjx_insert.physics.common._mjx import mjx

QUICK_COMPILE: dict[str, Any] = {
    "xla_cpu_opt_preset": "CPU_OPT_PRESET_FAST_COMPILE",
    "xla_backend_optimization_level": 0,
    "xla_llvm_disable_expensive_passes": True,
}
DIRECTIONS, NUDGE = 6, 1e-7
STEPS = 20
FLOOR = '<geom type="plane" size="1 1 1" condim="1" friction="0.4"/>'
TABLE = '<geom type="box" size="0.5 0.5 0.1" pos="0 0 -0.1" friction="0.4"/>'
TERRAIN = '<geom type="hfield" hfield="slope" pos="0 0 -0.01" friction="0.4"/>'
ASSETS = """<asset><mesh name="gem" vertex=".1 0 -.05  -.05 .08 -.05  -.05 -.08 -.05  0 0 .1"/>
  <hfield name="slope" nrow="2" ncol="2" size="1 1.3 .02 .1" elevation="0 1 0 1"/></asset>"""
BALL, BOX = 'size="0.05"', 'type="box" size="0.08 0.06 0.05"'
CAPSULE = 'type="capsule" size="0.05 0.1" euler="0 90 20"'
CYLINDER, GEM = 'type="cylinder" size="0.08 0.05"', 'type="mesh" mesh="gem"'
THROWN, STILL = "0.8 0.3 -0.2 1 -2 3", "0 0 0 0 0 0"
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


def dropped(geom: str, qvel: str = THROWN, ground: str = FLOOR) -> str:
    """A free body that starts just inside the ground."""
    return f"""{ASSETS}<worldbody>{ground}<body pos="0.01 0.02 0.0497"><freejoint/>
      <geom {geom} friction="0.5 0.02 0.01"/></body></worldbody>
      <keyframe><key qvel="{qvel}"/></keyframe>"""


def linkage(qvel: str = "1 -2 1 2 -1", **parts: str) -> str:
    """Two hinges and a ball joint, with two tendons."""
    empty = dict.fromkeys(["hinge", "ball", "tendon", "equality", "actuator"], "")
    return LINKAGE.format(**empty | parts) + f'<keyframe><key qvel="{qvel}"/></keyframe>'


LIMITS = linkage(hinge='range="-1 1"', ball='range="0 2"', tendon='range="-0.01 0.01"')
SERVOS = """<position joint="c" gear="0 1 0" kp="2"/>
  <position site="c" refsite="origin" gear="0 0 1 1 0 0" kp="2"/>"""
SPHERES = {f"sphere, condim {n}": dropped(f'{BALL} condim="{n}"') for n in (3, 4, 6)}
# Each group is its <option> and its scenes.
GROUPS = {
    "joints": (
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
    "pyramidal": (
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
    "elliptic, implicitfast": (
        'cone="elliptic" integrator="implicitfast"',
        {
            **SPHERES,
            "sphere, at rest": dropped(BALL, STILL),
            "sphere, leaving with no spin": dropped(BALL, "0 0 2 0 0 0"),
            "cylinder, at rest": dropped(CYLINDER, STILL),
            "box, at rest": dropped(BOX, STILL),
        },
    ),
    "convex": (
        "",
        {
            "sphere on box": dropped(BALL, ground=TABLE),
            "capsule on box": dropped(CAPSULE, ground=TABLE),
            "box on box, at rest": dropped(BOX, STILL, TABLE),
            "mesh on box": dropped(GEM, ground=TABLE),
            "sphere on height field": dropped(BALL, ground=TERRAIN),
        },
    ),
    "RK4, CG, sparse": (
        'integrator="RK4" solver="CG" jacobian="sparse"',
        {"sphere": dropped(BALL)},
    ),
    "one iteration": ('iterations="1"', {"capsule": dropped(CAPSULE)}),
    "two iterations": ('iterations="2" cone="elliptic"', {"capsule": dropped(CAPSULE)}),
}


def together(option: str, scenes: list[str]) -> tuple[mujoco.MjModel, np.ndarray, np.ndarray]:
    """One model, its first `qpos` and `qvel`, and the scene that owns each of those numbers."""
    world = mujoco.MjSpec.from_string(f"<mujoco><option {option}/></mujoco>")
    parts = []
    for index, scene in enumerate(scenes):
        spec = mujoco.MjSpec.from_string(f"<mujoco><option {option}/>{scene}</mujoco>")
        parts.append(spec.copy().compile())
        spec.delete(spec.keys[0])
        for geom in spec.geoms:
            geom.contype = geom.conaffinity = geom.contype << index
        world.attach(spec, prefix=f"{index}/", frame=world.worldbody.add_frame())
    model = world.compile()
    start = np.concatenate([model.qpos0, *(part.key_qvel[0] for part in parts)])
    sizes = [part.nq for part in parts] + [part.nv for part in parts]
    return model, start, np.repeat(2 * list(range(len(parts))), sizes)


def in_c(model: mujoco.MjModel, start: np.ndarray) -> np.ndarray:
    data = mujoco.MjData(model)
    data.qpos, data.qvel = np.split(start, [model.nq])
    mujoco.mj_step(model, data, STEPS)
    return np.concatenate([data.qpos, data.qvel])


def ours(model: mujoco.MjModel, weights: np.ndarray) -> Callable[[np.ndarray], list[np.ndarray]]:
    """From the first state to the gradient of a weighted sum of the last, and the last itself."""
    device_model = mjx_insert.put_model(model)

    def total(start: jax.Array) -> tuple[jax.Array, jax.Array]:
        data = mjx.make_data(device_model).replace(qpos=start[: model.nq], qvel=start[model.nq :])
        data, _ = jax.lax.scan(
            lambda now, _: (mjx_insert.step(device_model, now, engine="mjx"), None),
            data,
            length=STEPS,
        )
        last = jnp.concatenate([data.qpos, data.qvel])
        return weights @ last, last

    compiled = jax.jit(jax.grad(total, has_aux=True), compiler_options=QUICK_COMPILE)
    return lambda start: [np.asarray(array) for array in compiled(start)]


def rows(group: str) -> Iterator[str]:
    """A line of relative errors for each scene."""
    option, scenes = GROUPS[group]
    model, start, owner = together(option, list(scenes.values()))
    weights, *directions = np.random.default_rng(0).normal(size=(1 + DIRECTIONS, start.size))
    nudges = NUDGE * np.array(directions)

    def differences(function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        return weights * np.array([function(start + h) - function(start - h) for h in nudges]) / 2

    single, _ = ours(model, weights)(start)
    model.opt.tolerance = 0  # or a difference would magnify what the solver leaves undone
    with jax.enable_x64():
        both = ours(model, weights)
        gradient, last = both(start)
        changes = differences(lambda x: in_c(model, x)), differences(lambda x: both(x)[1])
    for index, name in enumerate(scenes):
        own = owner == index
        predicted = nudges[:, own] @ gradient[own]
        errors = [error(last[own], in_c(model, start)[own])]
        errors += [error(predicted, change[:, own].sum(axis=1)) for change in changes]
        errors += [error(single[own], gradient[own])]
        yield f"| {group} | {name} | {' | '.join(f'{size:.0e}' for size in errors)} |"


def error(result: np.ndarray, expected: np.ndarray) -> Any:
    return np.linalg.norm(result - expected) / np.linalg.norm(expected)


def main(groups: tuple[str, ...] = tuple(GROUPS)) -> None:
    """Prints the table, for the groups named."""
    print("| Group | Scene | Value, C | Gradient, C | Gradient, own | float32 |")
    print("|---|---|---|---|---|---|")
    for group in groups:
        print(*rows(group), sep="\n", flush=True)
        jax.clear_caches()


if __name__ == "__main__":
    tyro.cli(main)
