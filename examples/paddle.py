"""A task of your own: a paddle must push a slider to a mark that it is too short for.

Run it with: mjx-insert codesign examples/paddle.py --out runs/paddle
"""

from collections.abc import Mapping
from pathlib import Path

from jaxtyping import Array

from mjx_insert import codesign

# The slider is flat, so that the paddle's corner glides along it. A round one would bump over the
# contact points on the paddle's side, and the gradient would follow those bumps.
SCENE = """<mujoco>
  <option timestep="0.005" gravity="0 0 0"/>
  <worldbody>
    <body name="arm"><joint name="hinge" axis="0 0 1" damping="0.01"/></body>
    <body pos="0.08 0.04 0">
      <joint name="slider" type="slide" axis="0 1 0" damping="3"/>
      <geom type="box" size="0.08 0.005 0.01" mass="0.02" friction="0.1" contype="0"/>
    </body>
    <site pos="0.08 0.11 -0.01" size="0.004" rgba="1 0 0 1"/>
  </worldbody>
  <actuator><motor joint="hinge" gear="0.1" ctrlrange="-1 1"/></actuator>
</mujoco>"""


def cages(design: Mapping[str, Array]) -> dict[str, codesign.Cage]:
    """Return one box around the mesh, in metres. Its end at the hub stays as it is."""
    (box,) = codesign.box_cages(
        lengths=[design["length"]], widths=[0.016, design["width"]], heights=[0.012, 0.012]
    )
    return {"box": box}


def miss(motion: codesign.Motion) -> Array:
    """Return how far the slider ends from the mark, in mm."""
    return 1000 * abs(motion.joints["slider"][-1] - 0.07)


mesh = codesign.load_mesh(Path(__file__).with_suffix(".obj"), unit="mm")
task = codesign.Task(
    name="paddle",
    scene=SCENE,
    parts=(codesign.Part("paddle", mesh, body="arm", cage="box", friction=0.1),),
    parameters={
        "length": codesign.Parameter(0.04, 0.15, start=0.06),
        "width": codesign.Parameter(0.008, 0.04, start=0.016),
    },
    cages=cages,
    # A contact has no gradient until it touches, so the last term draws the paddle round.
    loss=lambda motion: miss(motion) + 10 * (motion.joints["hinge"][-1] - 1) ** 2,
    error=miss,
    unit="mm",
    intervals=10,
    substeps=8,
    updates=200,
)
