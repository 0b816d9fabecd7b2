"""Checks `mjx_insert.step` and its Jacobian, feature by feature. It prints docs/gradients.md's table.

Each scene runs from its keyframe. The Jacobian is that of the last state with respect to the first,
to the controls and to a force on each joint, in reverse mode.
"""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import tyro

import mjx_insert
from mjx_insert.physics._mjx import mjx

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
    <body name="b" pos="0.2 0 0.1"><joint name="b" axis="0 1 1"/><geom/><site name="b" pos="0 .1 0"/>
      <body name="c" pos="0.2 0 0"><joint name="c" type="ball" {ball}/><geom/><site name="c"/>
  </body></body></body></worldbody>
  <tendon><fixed name="t" {tendon}><joint joint="a" coef="1"/><joint joint="b" coef="0.5"/></fixed>
    <spatial name="s"><site site="origin"/><site site="b"/></spatial></tendon>
  <equality>{equality}</equality><actuator><motor joint="b"/>{actuator}</actuator>"""


class Scene(NamedTuple):
    name: str
    body: str
    option: str = ""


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
ELLIPTIC = 'cone="elliptic"'
SCENES = [
    Scene("hinge, ball and tendon limits", LIMITS),
    Scene("friction loss", linkage(hinge='frictionloss="0.3"', tendon='frictionloss="0.1"')),
    Scene("joint equality", linkage(equality='<joint joint1="a" joint2="b" polycoef="0 1 2"/>')),
    Scene("tendon equality", linkage(equality='<tendon tendon1="t" tendon2="s"/>')),
    Scene("connect", linkage(equality='<connect body1="c" anchor="0.1 0 0"/>')),
    Scene("weld", linkage(equality='<weld body1="c"/>')),
    Scene("spring and servos at rest", linkage("0 0 0 0 0", ball='stiffness="3"', actuator=SERVOS)),
    Scene("solimp of power 2.5", linkage(hinge='range="-1 1" solimplimit=".9 .95 .001 .5 2.5"')),
    Scene("sphere, condim 1", dropped(f'{BALL} condim="1"')),
    *(
        Scene(f"sphere, condim {n}, {cone}", dropped(f'{BALL} condim="{n}"'), f'cone="{cone}"')
        for n, cone in itertools.product((3, 4, 6), ("pyramidal", "elliptic"))
    ),
    Scene("sphere at rest, elliptic", dropped(BALL, STILL), ELLIPTIC),
    Scene("sphere leaving, no spin", dropped(BALL, "0 0 2 0 0 0"), ELLIPTIC),
    Scene("capsule on plane", dropped(CAPSULE)),
    Scene("ellipsoid on plane", dropped('type="ellipsoid" size="0.08 0.06 0.05"')),
    Scene("cylinder on plane, tipping", dropped(f'{CYLINDER} euler="10 0 0"')),
    Scene("cylinder on plane, at rest", dropped(CYLINDER, STILL), ELLIPTIC),
    Scene("box on plane, sliding", dropped(BOX, "0.5 0.2 0 0 0 1")),
    Scene("box on plane, at rest", dropped(BOX, STILL), ELLIPTIC),
    Scene("mesh on plane", dropped(GEM)),
    Scene("sphere on box", dropped(BALL, ground=TABLE)),
    Scene("capsule on box", dropped(CAPSULE, ground=TABLE)),
    Scene("box on box, at rest", dropped(BOX, STILL, TABLE)),
    Scene("mesh on box", dropped(GEM, ground=TABLE)),
    Scene("sphere on height field", dropped(BALL, ground=TERRAIN)),
    Scene("implicitfast", LIMITS, 'integrator="implicitfast"'),
    Scene("RK4", dropped(BALL), 'integrator="RK4"'),
    Scene("CG, sparse", LIMITS, 'solver="CG" jacobian="sparse"'),
    Scene("one iteration", dropped(CAPSULE), 'iterations="1"'),
    Scene("one iteration, at rest", dropped(BALL, STILL), 'iterations="1"'),
    Scene("two iterations", dropped(CAPSULE), f'iterations="2" {ELLIPTIC}'),
]


def in_c(model: mujoco.MjModel, inputs: np.ndarray) -> np.ndarray:
    data = mujoco.MjData(model)
    data.qpos, data.qvel, data.ctrl, data.qfrc_applied = np.split(inputs, splits(model))
    mujoco.mj_step(model, data, STEPS)
    return np.concatenate([data.qpos, data.qvel])


def in_jax(model: mujoco.MjModel, step: Callable[..., Any]) -> Callable[[Any], jax.Array]:
    device_model = mjx.put_model(model, impl="jax")

    def final_state(inputs: jax.Array) -> jax.Array:
        qpos, qvel, ctrl, force = jnp.split(inputs, splits(model))
        data = mjx.make_data(device_model).replace(
            qpos=qpos, qvel=qvel, ctrl=ctrl, qfrc_applied=force
        )
        data, _ = jax.lax.scan(lambda now, _: (step(device_model, now), None), data, length=STEPS)
        return jnp.concatenate([data.qpos, data.qvel])

    return final_state


def splits(model: mujoco.MjModel) -> list[int]:
    return np.cumsum([model.nq, model.nv, model.nu]).tolist()


def differences(function: Callable[[np.ndarray], Any], point: np.ndarray) -> np.ndarray:
    nudges = 1e-6 * np.eye(point.size)
    return np.array([(function(point + h) - function(point - h)) / 2e-6 for h in nudges]).T


def error(result: Any, expected: Any) -> float:
    return np.linalg.norm(np.asarray(result) - expected) / np.linalg.norm(expected)


def row(scene: Scene) -> str:
    """One line of the table."""
    model = mujoco.MjModel.from_xml_string(f"<mujoco><option {scene.option}/>{scene.body}</mujoco>")
    point = np.concatenate([model.qpos0, model.key_qvel[0], np.zeros(model.nu + model.nv)])
    slopes_in_c = differences(lambda inputs: in_c(model, inputs), point)
    single = jax.jit(jax.jacrev(in_jax(model, mjx_insert.step)))(point)
    with jax.enable_x64():
        ours, theirs = in_jax(model, mjx_insert.step), jax.jit(in_jax(model, mjx.step))
        slopes, value = jax.jit(jax.jacrev(lambda x: (ours(x),) * 2, has_aux=True))(point)
        errors = [
            error(value, np.asarray(theirs(point))),
            error(value, in_c(model, point)),
            error(slopes, differences(theirs, point)),
            error(slopes, slopes_in_c),
            error(single, np.asarray(slopes)),
        ]
    return f"| {scene.name} | {' | '.join(f'{size:.0e}' for size in errors)} |"


def main(only: tuple[str, ...] = ("",)) -> None:
    """Prints relative errors, for the scenes whose names contain any of the words in `only`."""
    print("| Scene | Value, MJX | Value, C | Jacobian, MJX | Jacobian, C | Jacobian in float32 |")
    print("|---|---|---|---|---|---|")
    for scene in SCENES:
        if any(word in scene.name for word in only):
            print(row(scene), flush=True)
            jax.clear_caches()


if __name__ == "__main__":
    tyro.cli(main)
