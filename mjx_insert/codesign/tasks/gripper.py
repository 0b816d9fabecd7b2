"""A parallel gripper whose pads are shaped to hold the bottle while it is being inserted.

The paper has a free-form gripper, but its loss and its schedule are not published. These are ours.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from trimesh import Trimesh

from mjx_insert.codesign.cages import Cage, lattice_cage
from mjx_insert.codesign.task import Design, Motion, Parameter, Part, Task, Trial

RADIUS, HEIGHT, MASS = 0.02, 0.12, 0.1  # the presets' bottle, in m and kg
GRIP, FRICTION = 40.0, 0.5  # N on each jaw, at most
PAD_SIZE, PAD_CENTER = 0.04, 0.09  # m: each side of a pad, and its height over the bottle's base
BACKING, RELIEF = 0.004, 0.02  # m: a pad's least thickness, and how far its face may stand out
OPENING = 0.048  # m from the middle to the back of each pad
OFFSET, TILT = 0.003, np.radians(3)  # how far the bottle may stand from its place
AXIAL, SIDEWAYS = (20.0, 40.0), (5.0, 15.0)  # N on the bottle's base, as a socket pushes it
INTERVALS, LOADED = 12, slice(8, 11)  # of 25 ms

_JAW = """<body name="{0}" pos="{1} 0 {2}">
  <joint name="{0}" type="slide" axis="{3} 0 0" damping="150" armature="0.2"/>
  <site name="{0}" group="4"/>
</body>"""
_JOINT = '<joint name="{}" type="{}" axis="{}" damping="{}"/>'
_SIDES = {"left": -1, "right": 1}


def gripper() -> Task:
    """The jaws close on a misplaced bottle, whose base is then pushed up and sideways."""
    axes = {"x": "1 0 0", "y": "0 1 0", "z": "0 0 1"}
    joints = [_JOINT.format(name, "slide", axis, 2) for name, axis in axes.items()]
    joints += [_JOINT.format(f"turn_{name}", "hinge", axis, 0.005) for name, axis in axes.items()]
    jaws = [_JAW.format(name, side * OPENING, PAD_CENTER, -side) for name, side in _SIDES.items()]
    scene = f"""<mujoco>
    <option timestep="0.005" gravity="0 0 0"/>
    <default><motor gear="{GRIP}" ctrlrange="0.5 1"/></default>
    <worldbody>
      <body name="bottle">{"".join(joints)}
        <geom type="cylinder" pos="0 0 {HEIGHT / 2}" size="{RADIUS} {HEIGHT / 2}" mass="{MASS}"
              friction="{FRICTION}" contype="0" rgba="0.2 0.5 0.72 1"/>
        <site name="base" group="4"/>
      </body>{"".join(jaws)}
    </worldbody>
    <actuator><motor name="left" joint="left"/><motor name="right" joint="right"/></actuator>
    </mujoco>"""
    relief = Parameter(0, RELIEF, np.full((3, 5), RELIEF / 2))
    cages = _cages({"relief": jnp.asarray(relief.start)})
    return Task(
        name="gripper",
        scene=scene,
        parts=tuple(_pad(name, cage) for name, cage in cages.items()),
        parameters={"relief": relief},
        cages=_cages,
        loss=lambda motion: jnp.log(_error(motion) + 0.1),
        error=_error,
        unit="mm",
        intervals=INTERVALS,
        substeps=5,
        updates=300,
        contacts=24,
        draw=_draw,
        batch=8,
    )


def _cages(design: Design) -> dict[str, Cage]:
    """`relief` is for the columns from a pad's middle to its edge, and for the rows upward."""
    thickness = BACKING + design["relief"][np.array([2, 1, 0, 1, 2])]
    y, z = np.meshgrid(*[np.linspace(-PAD_SIZE / 2, PAD_SIZE / 2, 5)] * 2, indexing="ij")
    sheets = [jnp.stack([x - OPENING, y, z + PAD_CENTER], -1) for x in (0 * y, thickness)]
    return {
        name: lattice_cage(jnp.stack(sheets) * np.array([-side, -side, 1]))
        for name, side in _SIDES.items()
    }


def _pad(name: str, cage: Cage) -> Part:
    """The pad fills its cage. For C MuJoCo it is a prism behind each triangle of its face."""
    mesh = Trimesh(cage.vertices, cage.triangles, process=False)
    face = mesh.faces[mesh.face_normals[:, 0] * _SIDES[name] < -0.9]
    back = np.flatnonzero(abs(mesh.vertices[:, 0]) > OPENING - BACKING / 2)
    apart = mesh.vertices[face][..., None, 1:] - mesh.vertices[back, 1:]
    pieces = np.c_[face, back[np.linalg.norm(apart, axis=-1).argmin(-1)]]
    return Part(f"{name}_pad", mesh, name, name, friction=FRICTION, patches=48, pieces=pieces)


def _draw(key: PRNGKeyArray) -> Trial:
    low, high = np.array(
        [(-OFFSET, OFFSET), *[(-TILT, TILT)] * 2, AXIAL, SIDEWAYS, (0, 2 * np.pi)]
    ).T
    offset, roll, pitch, axial, sideways, angle = jax.random.uniform(key, (6,), float, low, high)
    # The bottle leans about the pads' centre, and its joints are at its base.
    place = [-pitch * PAD_CENTER, offset + roll * PAD_CENTER, 0, roll, pitch]
    push = jnp.array([sideways * jnp.cos(angle), sideways * jnp.sin(angle), axial])
    return Trial(jnp.array([*place, 0, 0, 0]), jnp.zeros((INTERVALS, 8)).at[LOADED, :3].set(push))


def _error(motion: Motion) -> Array:
    """How far the base ends from its place under the middle of the jaws, in mm."""
    sites = motion.sites
    offset = (sites["base"] - (sites["left"] + sites["right"]) / 2)[-1] + np.array(
        [0, 0, PAD_CENTER]
    )
    return 1000 * jnp.sqrt(offset @ offset + 1e-12)
