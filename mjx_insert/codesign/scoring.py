"""Scores of a design and its controls, in two simulations that the optimiser never saw.

One score is in the training physics, with denser contact points. The other replays the controls in
C MuJoCo, with the real meshes.
"""

import functools
import math
from typing import NamedTuple

import jax
import mujoco
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from mjx_insert.cell.scene.models import CONTACT_TIME, SCORING_STEP
from mjx_insert.codesign.collision import PART_CONTYPE
from mjx_insert.codesign.morphology import POINTS_PER_PATCH, Morphology, Rig, embody, make_rig
from mjx_insert.codesign.objective import DecisionVariables, decode
from mjx_insert.codesign.simulation import draw_trial, make_motion, simulate
from mjx_insert.codesign.task import Design, Part, Task
from mjx_insert.codesign.trials import Trial, VariedTrial, varied_spec
from mjx_insert.physics.engines import Engine

SCORING_POINTS_PER_PATCH = 4 * POINTS_PER_PATCH

_PART_COLORS = ([0.93, 0.6, 0.16, 1], [0.85, 0.42, 0.14, 1])
"""The RGBA colours that the parts take in turn."""


class TrialSet(NamedTuple):
    """A fixed set of random episodes. A task without `draw` has just one, whatever the size."""

    seed: int
    size: int


# No optimisation has these two seeds.
TEST = TrialSet(seed=2**32 - 1, size=100)
"""The episodes whose errors are reported."""
VALIDATION = TrialSet(seed=2**32 - 2, size=60)
"""The episodes on which the best try, the best plain shape and the kept shape are selected."""


class ScoredDesign(NamedTuple):
    """A design with its controls, and its errors in the task's unit."""

    design: Design
    ctrl: Float[np.ndarray, "intervals nu"]
    error: float
    """The mean error in the training physics, with `SCORING_POINTS_PER_PATCH` points to a patch."""
    replay_errors: Float[np.ndarray, " trials"]
    """The error of each episode in C MuJoCo, with the meshes."""
    vertices: list[Float[np.ndarray, "vertices 3"]]
    """The vertices of each part, in metres and in the frame of its body."""
    scene: str
    """The MJCF of the first episode."""
    qpos: Float[np.ndarray, "steps+1 nv"]
    """The joint positions of the first episode in C MuJoCo, at each of the task's timesteps."""

    @property
    def replay_error(self) -> float:
        """The mean error in C MuJoCo, in the task's unit."""
        return float(self.replay_errors.mean())


class _Prediction(NamedTuple):
    """One episode in the physics of training, with all that its replay needs."""

    design: Design
    ctrl: Array
    morphology: Morphology
    trial: Trial | VariedTrial
    error: Array


class _Replay(NamedTuple):
    """One episode in C MuJoCo, with a row for the start and for each of the task's timesteps."""

    qpos: Float[np.ndarray, "steps+1 nv"]
    sites: Float[np.ndarray, "steps+1 nsite 3"]


class DesignScorer:
    """A function that scores the decision variables of one task. Its first call compiles."""

    def __init__(self, task: Task, engine: Engine = "auto") -> None:
        self._rig = make_rig(task, SCORING_POINTS_PER_PATCH)
        self._predict = jax.jit(functools.partial(_predict, self._rig, engine))
        self._replay_error = jax.jit(functools.partial(_replay_error, self._rig))

    def __call__(self, variables: DecisionVariables, trials: TrialSet = TEST) -> ScoredDesign:
        """Return the errors of a design and its controls on a set of episodes."""
        rig = self._rig
        count = trials.size if rig.task.draw else 1
        keys = jax.random.split(jax.random.key(np.uint32(trials.seed)), count)
        predictions = [jax.device_get(self._predict(variables, key)) for key in keys]
        first = predictions[0]
        spec = design_spec(rig, first.morphology)
        nominal = spec.compile()

        replays = []
        for prediction in predictions:
            trial = prediction.trial
            is_varied = isinstance(trial, VariedTrial)
            trial_spec = varied_spec(spec, trial) if is_varied else spec
            model = trial_spec.compile() if is_varied else nominal
            replays.append(_replay(rig, model, first.ctrl, trial))
            if prediction is first:
                scene = trial_spec.to_xml()
        replay_errors = [float(self._replay_error(replay, first.ctrl)) for replay in replays]
        return ScoredDesign(
            design=first.design,
            ctrl=first.ctrl,
            error=float(np.mean([prediction.error for prediction in predictions])),
            replay_errors=np.array(replay_errors),
            vertices=first.morphology.vertices,
            scene=scene,
            qpos=replays[0].qpos,
        )


def design_spec(rig: Rig, morphology: Morphology) -> mujoco.MjSpec:
    """Return the task's scene with a design's parts, for C MuJoCo.

    MuJoCo works out the parts' inertias for itself.
    """
    task = rig.task
    spec = mujoco.MjSpec.from_string(task.scene)
    spec.modelname = task.name
    _move_frames(spec, rig.scene, morphology)
    for index, (part, vertices) in enumerate(zip(task.parts, morphology.vertices, strict=True)):
        color = _PART_COLORS[index % len(_PART_COLORS)]
        _add_part(spec, part, np.asarray(vertices, float), color)

    spec.option.timestep /= math.ceil(spec.option.timestep / SCORING_STEP - 1e-9)
    spec.option.cone = mujoco.mjtCone.mjCONE_ELLIPTIC
    spec.option.impratio = 10  # or what is held would creep out of the grasp
    for geom in spec.geoms:
        geom.solref = [CONTACT_TIME, 1]
        geom.solimp[:3] = [0.95, 0.99, 0.0001]

    spec.visual.headlight.ambient = [0.4] * 3
    spec.visual.headlight.diffuse = [0.55] * 3
    sky = spec.add_texture(rgb1=[1, 1, 1], rgb2=[1, 1, 1], width=8, height=48)
    sky.type = mujoco.mjtTexture.mjTEXTURE_SKYBOX
    sky.builtin = mujoco.mjtBuiltin.mjBUILTIN_FLAT
    return spec


def _predict(
    rig: Rig, engine: Engine, variables: DecisionVariables, key: PRNGKeyArray
) -> _Prediction:
    """Run one episode in the physics of training."""
    with jax.default_matmul_precision("highest"):
        design, ctrl = decode(rig, variables)
        morphology = embody(rig, design)
        trial = draw_trial(rig, key)
        error = rig.task.error(simulate(rig, morphology, ctrl, trial, engine=engine))
    return _Prediction(design, ctrl, morphology, trial, error)


def _replay(
    rig: Rig, model: mujoco.MjModel, ctrl: np.ndarray, trial: Trial | VariedTrial
) -> _Replay:
    """Run one episode in C MuJoCo, on a model whose timestep divides the task's."""
    data = mujoco.MjData(model)
    steps_per_row = round(rig.scene.opt.timestep / model.opt.timestep)
    qpos = []
    sites = []

    def record() -> None:
        mujoco.mj_kinematics(model, data)
        qpos.append(data.qpos.copy())
        sites.append(data.site_xpos.copy())

    data.qpos = trial.qpos
    record()
    for control, load in zip(ctrl, trial.loads, strict=True):
        data.ctrl = control
        data.qfrc_applied = load
        for _ in range(rig.task.substeps):
            mujoco.mj_step(model, data, steps_per_row)
            record()
    return _Replay(np.array(qpos), np.array(sites))


def _replay_error(rig: Rig, replay: _Replay, ctrl: Array) -> Array:
    """Return the task's error for an episode in C MuJoCo."""
    substeps = rig.task.substeps
    qpos, sites = jax.tree.map(lambda rows: rows[substeps::substeps], replay)
    with jax.default_matmul_precision("highest"):
        return rig.task.error(make_motion(rig.scene, qpos, sites, ctrl))


def _move_frames(spec: mujoco.MjSpec, scene: mujoco.MjModel, morphology: Morphology) -> None:
    """Move the bodies and the sites of a spec from their places in the scene to a design's."""
    body_shifts = np.asarray(morphology.model.body_pos, float) - scene.body_pos
    site_shifts = np.asarray(morphology.model.site_pos, float) - scene.site_pos
    for body, shift in zip(spec.bodies, body_shifts, strict=True):
        body.pos += shift.round(7)
    for site, shift in zip(spec.sites, site_shifts, strict=True):
        site.pos += shift.round(7)


def _add_part(spec: mujoco.MjSpec, part: Part, vertices: np.ndarray, color: list[float]) -> None:
    """Add a part's mesh, which gives its mass, and any convex pieces, which collide instead."""

    def add_geom(name: str, density: float, contype: int) -> mujoco.MjsGeom:
        body = spec.body(part.body)
        geom = body.add_geom(spec.default, name=name, meshname=name, density=density)
        geom.type = mujoco.mjtGeom.mjGEOM_MESH
        geom.rgba = color
        geom.contype = contype
        geom.conaffinity = 0
        geom.friction = [part.friction, 0.005, 0.0001]
        # The scene's defaults for geoms must not change a part's mass or pose.
        geom.mass = math.nan
        geom.pos = [0, 0, 0]
        geom.quat = [1, 0, 0, 0]
        return geom

    faces = part.mesh.faces.ravel()
    mesh = spec.add_mesh(name=part.name, uservert=vertices.ravel(), userface=faces)
    mesh.inertia = mujoco.mjtMeshInertia.mjMESH_INERTIA_EXACT
    if part.pieces is None:
        add_geom(part.name, part.density, PART_CONTYPE)
        return
    add_geom(part.name, part.density, contype=0)
    for index, corners in enumerate(part.pieces):
        name = f"{part.name}_piece_{index}"
        spec.add_mesh(name=name, uservert=vertices[corners].ravel())
        add_geom(name, density=0, contype=PART_CONTYPE).group = 3  # which viewers hide
