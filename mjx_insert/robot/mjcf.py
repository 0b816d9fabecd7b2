"""A robot's MJCF file: packing it with its assets, compiling it, and finding the arm in it.

The messages here say "it" for the file. The caller puts the file's name before them.
"""

import functools
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import mujoco
import numpy as np
from jaxtyping import Bool, Float

from mjx_insert.errors import CellError
from mjx_insert.storage.sources import Bundle, find_file, read_bytes, read_text

MAX_XML_BYTES = 2**24
"""Largest size of one XML file, in bytes."""
MAX_TOTAL_BYTES = 2**28
"""Largest size of a model with all its assets, in bytes."""
MAX_XML_FILES = 64
"""Largest number of XML files that a model may include or attach."""

FLANGE_NAMES = ("flange", "attachment_site")
"""Usual names of the site that holds the tool, in the order in which they are tried."""


class CompiledMjcf(NamedTuple):
    """A robot file as MuJoCo reads it. Instances are cached and shared, so do not change one."""

    spec: mujoco.MjSpec
    """The file as it was parsed."""
    model: mujoco.MjModel
    """The file as it was compiled."""
    locked_joints: str = ""
    """Quoted names of the grippers' joints that `lock_grippers` has taken out of the model."""


def pack_mjcf(file: Path, origin: str) -> Bundle:
    """Return a model with its includes expanded, and its assets renamed to fit in one folder.

    Packing the result again changes nothing, so equal bundles mean an unchanged robot.

    Args:
        file: The main MJCF file.
        origin: The path as the user gave it, for messages.

    Raises:
        CellError: If a file is missing, too large or not MJCF.
    """
    packer = _Packer()
    try:
        return Bundle.of(packer.add(file, is_model=True), packer.contents, origin)
    except RecursionError:
        raise CellError("its elements are nested too deeply for an arm.") from None


def packaged_mjcf(name: str) -> str:
    """Return the MJCF text of one of the arms in models/."""
    # The folder is inside the package in a wheel, and beside it in a checkout.
    package = Path(__file__).parents[1]
    root = package if (package / "models").is_dir() else package.parent
    return (root / "models" / name / f"{name}.xml").read_text("utf-8")


def compile_mjcf(model: str | Bundle) -> CompiledMjcf:
    """Compile a packed robot file, or the packaged arm of this name.

    Raises:
        CellError: If MuJoCo cannot load the file.
    """
    if isinstance(model, Bundle):
        return _compile(model.text, tuple(model.contents.items()))
    return _compile(packaged_mjcf(model), ())


def find_flange(model: mujoco.MjModel, name: str | None) -> int:
    """Return the index of the flange site: the site `name`, or else the first of `FLANGE_NAMES`.

    Raises:
        CellError: If the model has no such site.
    """
    sites = [model.site(index).name for index in range(model.nsite)]
    candidates = (name,) if name else FLANGE_NAMES
    for candidate in candidates:
        if candidate in sites:
            return sites.index(candidate)
    choices = ", ".join([repr(site) for site in sites if site][:10])
    remedy = f"Set robot.flange to one of its sites ({choices}), or add" if choices else "Add"
    raise CellError(
        f"it has no site named {' or '.join(map(repr, candidates))}. {remedy} "
        f'<site name="{candidates[0]}"/> to the last link, with its z axis pointing out.'
    )


def check_serial_arm(model: mujoco.MjModel, flange: int) -> None:
    """Raise `CellError` unless the model is one chain of hinges that training can simulate.

    The chain must lead from the world to the site with the index `flange`.
    """
    chain = supporting_joints(model, model.site_bodyid[flange])
    for joint, kind in enumerate(model.jnt_type):
        label = f"the joint {joint_name(model, joint)!r}"
        if joint not in chain:
            raise CellError(
                f"{label} is on a branch: it does not lie between the base and the flange site "
                f"{model.site(flange).name!r}. Put the site on the last link, or remove the "
                "joint. Fingers beyond the site are locked if an equality or a tendon couples them."
            )
        if kind == mujoco.mjtJoint.mjJNT_FREE:
            raise CellError(f"the base is not fixed: {label} is a free joint. Remove it.")
        if kind != mujoco.mjtJoint.mjJNT_HINGE:
            kind_name = "slide" if kind == mujoco.mjtJoint.mjJNT_SLIDE else "ball"
            raise CellError(
                f"{label} is a {kind_name} joint, and only hinges can be driven. Remove it, to "
                "lock it in place."
            )
    unsupported = "it has {}, which training cannot simulate. Remove them."
    if not acts_on_joint(model).all():
        raise CellError(unsupported.format("actuators that are not on a joint"))
    polynomials = (model.dof_dampingpoly, model.jnt_stiffnesspoly, model.actuator_dampingpoly)
    if any(coefficients.any() for coefficients in polynomials):
        raise CellError(unsupported.format("nonlinear damping or stiffness"))
    if model.opt.gravity[:2].any() or model.opt.gravity[2] > 0:
        raise CellError("its gravity does not point along -z. Turn the base body instead.")


def supporting_joints(model: mujoco.MjModel, body: int) -> frozenset[int]:
    """Return the indices of the joints between the world and a body."""
    ancestors = [body]
    while ancestors[-1]:
        ancestors.append(model.body_parentid[ancestors[-1]])
    return frozenset(np.flatnonzero(np.isin(model.jnt_bodyid, ancestors)).tolist())


def joint_name(model: mujoco.MjModel, joint: int) -> str:
    """Return a joint's name, or "joint_<number>", counted from 1, if it has none."""
    return model.joint(joint).name or f"joint_{joint + 1}"


def quote_joints(model: mujoco.MjModel, joints: Iterable[int]) -> str:
    """Return the joints' quoted names in the file's order, for a message."""
    return ", ".join(repr(joint_name(model, joint)) for joint in sorted(joints))


def acts_on_joint(model: mujoco.MjModel) -> Bool[np.ndarray, " actuators"]:
    """Return which actuators drive a joint directly, and not a tendon, a site or a body."""
    direct = [int(mujoco.mjtTrn.mjTRN_JOINT), int(mujoco.mjtTrn.mjTRN_JOINTINPARENT)]
    return np.isin(model.actuator_trntype, direct)


def is_excluded(model: mujoco.MjModel, first_body: int, second_body: int) -> bool:
    """Return whether an `<exclude>` element turns off the contacts between two bodies."""
    lower, higher = sorted((first_body, second_body))
    return (lower << 16) + higher in model.exclude_signature


def read_numeric(model: mujoco.MjModel, name: str) -> tuple[float, ...] | None:
    """Return the values of the model's `<numeric>` of this name, or None if it has none."""
    if mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_NUMERIC, name) < 0:
        return None
    return tuple(model.numeric(name).data.tolist())


def torque_limits(model: mujoco.MjModel) -> Float[np.ndarray, " joints"]:
    """Return the torque that each joint can exert both ways in N m, or infinity if unlimited."""
    force_limits = _symmetric_limits(model.actuator_forcelimited, model.actuator_forcerange)
    # A motor's control is a force. A servo's is a set point, whose range limits no force.
    is_motor = (
        (model.actuator_biastype == mujoco.mjtBias.mjBIAS_NONE)
        & (model.actuator_gaintype == mujoco.mjtGain.mjGAIN_FIXED)
        & (model.actuator_dyntype != mujoco.mjtDyn.mjDYN_INTEGRATOR)
    )
    strongest = np.full(model.njnt, np.nan)
    for actuator, joint in enumerate(model.actuator_trnid[:, 0]):
        limit = float(force_limits[actuator])
        control = model.actuator_ctrladr[actuator]
        if is_motor[actuator] and model.actuator_ctrllimited[control]:
            low, high = model.actuator_ctrlrange[control]
            limit = min(limit, abs(model.actuator_gainprm[actuator, 0]) * min(-low, high))
        gear_ratio = float(abs(model.actuator_gear[actuator, 0]))
        strongest[joint] = np.fmax(strongest[joint], limit * gear_ratio)
    return np.fmin(strongest, _symmetric_limits(model.jnt_actfrclimited, model.jnt_actfrcrange))


def reflect_to_joints(
    model: mujoco.MjModel, values: Float[np.ndarray, " actuators"]
) -> Float[np.ndarray, " joints"]:
    """Return the actuators' own inertia or damping, reflected through their gears to the joints."""
    reflected = values * model.actuator_gear[:, 0] ** 2
    return np.bincount(model.actuator_trnid[:, 0], reflected, model.njnt)


def _symmetric_limits(limited: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    """Return the magnitude that each range allows in both directions, or infinity if unlimited."""
    return np.where(limited, np.minimum(-ranges[:, 0], ranges[:, 1]), np.inf)


@functools.lru_cache(maxsize=4)
def _compile(text: str, files: tuple[tuple[str, bytes], ...]) -> CompiledMjcf:
    """Compile MJCF text, given the name and content of each file that it refers to."""
    attached = {name: content for name, content in files if content.startswith(b"<mujoco")}
    assets = {name: content for name, content in files if name not in attached}
    try:
        spec = mujoco.MjSpec.from_string(text, include=attached, assets=assets)
        for mesh in spec.meshes:
            if mesh.inertia != mujoco.mjtMeshInertia.mjMESH_INERTIA_CONVEX:
                # Nothing else uses this hull, and a fine one takes seconds to compute.
                mesh.maxhullvert = 8
        return CompiledMjcf(spec, spec.compile())
    except ValueError as error:
        # MuJoCo counts the lines of the packed text, which are not the user's.
        cause = re.sub(r"(XML )?Error: |,? line \d+", "", str(error)).strip().replace("\n", "; ")
        raise CellError(f"MuJoCo cannot load it: {cause[:300]}. Correct the file.") from None


class _Packer:
    """Collects a model and the files that it needs, under names that can share one folder."""

    def __init__(self) -> None:
        self.contents: dict[str, bytes] = {}
        self._names: dict[Path, str] = {}
        self._xml_files = 0
        # An asset's path may be relative to the included file that names it.
        self._folder_of: dict[Element, Path] = {}

    def add(self, file: Path, *, is_model: bool) -> str:
        """Pack a file unless it is packed already, and return its name in the pack."""
        path = file.resolve()
        if path in self._names:
            return self._names[path]
        name = file.name
        while name.lower() in map(str.lower, self._names.values()):
            name = f"_{name}"
        self._names[path] = name
        content = self._pack_model(file) if is_model else read_bytes(file, MAX_TOTAL_BYTES)
        self.contents[name] = content
        if sum(map(len, self.contents.values())) > MAX_TOTAL_BYTES:
            raise CellError(f"its assets are over {MAX_TOTAL_BYTES >> 20} MiB. Use coarser meshes.")
        return name

    def _pack_model(self, file: Path) -> bytes:
        """Pack a model's assets, and return its XML with their names in the pack."""
        root = self._expand_includes(file, file.parent)
        settings = _pop_path_settings(root)
        for element in root.iter():
            # A cube texture has `fileup`, `fileleft` and so on.
            keys = [key for key, value in element.items() if key.startswith("file") and value]
            for key in keys:
                asset = self._find_asset(element, element.attrib[key], file.parent, settings)
                if key == "file" and element.tag in ("mesh", "texture", "hfield"):
                    # MuJoCo names an asset after its file, which may be renamed in the pack.
                    element.attrib.setdefault("name", asset.stem)
                element.set(key, self.add(asset, is_model=element.tag == "model"))
        ElementTree.indent(root)
        return ElementTree.tostring(root, encoding="unicode").strip().encode() + b"\n"

    def _find_asset(
        self, element: Element, path: str, model_folder: Path, settings: dict[str, str]
    ) -> Path:
        """Return the file that an element names, looking where MuJoCo would."""
        path = path.replace("\\", "/")
        if settings.get("strippath") == "true":
            path = Path(path).name
        subfolder = ""
        if element.tag != "model":
            key = "texturedir" if element.tag == "texture" else "meshdir"
            subfolder = settings.get(key) or settings.get("assetdir", "")
        own_folder = self._folder_of[element]
        return _locate(element, path, model_folder / subfolder, own_folder / subfolder, own_folder)

    def _expand_includes(self, file: Path, model_folder: Path) -> Element:
        """Parse a file, and replace each `<include>` with the content of the file that it names."""
        self._xml_files += 1
        if self._xml_files > MAX_XML_FILES:
            raise CellError(
                f"it includes itself, or over {MAX_XML_FILES} files. Check each <include>."
            )
        root = _parse_xml(file)
        self._folder_of |= dict.fromkeys(root.iter(), file.parent)
        for parent in list(root.iter()):
            children: list[Element] = []
            for child in parent:
                if child.tag == "include":
                    included = _locate(child, child.get("file", ""), model_folder, file.parent)
                    children.extend(self._expand_includes(included, model_folder))
                else:
                    children.append(child)
            parent[:] = children
        return root


def _pop_path_settings(root: Element) -> dict[str, str]:
    """Remove the compiler's settings that say where assets lie, and return them."""
    settings: dict[str, str] = {}
    for compiler in root.iter("compiler"):
        for key in ("assetdir", "meshdir", "texturedir", "strippath"):
            if key in compiler.attrib:
                settings[key] = compiler.attrib.pop(key).replace("\\", "/")
    return settings


def _parse_xml(file: Path) -> Element:
    """Return the root element of an MJCF file, without its comments."""
    # MuJoCo allows "--" in a comment and space before the declaration, and strict XML does not.
    # The line ends stay, so that an error names the user's own line.
    text = re.sub(
        r"<!--.*?(-->|\Z)|<\?.*?(\?>|\Z)",
        lambda skipped: "\n" * skipped[0].count("\n"),
        read_text(file, MAX_XML_BYTES, "MJCF"),
        flags=re.DOTALL,
    )
    try:
        root = ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise CellError(f"{file.name} is not valid XML: {error}. Give an MJCF file.") from None
    if root.tag == "robot":
        raise CellError(
            f"{file.name} is URDF. Open it in MuJoCo, save it as MJCF, and add a flange site."
        )
    return root


def _locate(element: Element, path: str, *folders: Path) -> Path:
    """Return the file at `path` in the first of `folders` that has it, or raise `CellError`."""
    if file := find_file(path, *folders):
        return file
    raise CellError(
        f"its <{element.tag}> needs {folders[0] / path}, and there is no such file. Put it there, "
        "or correct the path."
    )
