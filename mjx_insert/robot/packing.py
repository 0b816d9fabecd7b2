"""Gathers an MJCF file, its includes and its assets into files that can share one folder."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from mjx_insert.errors import CellError
from mjx_insert.storage.sources import Bundle, find_file, read_bytes, read_text

MAX_XML_BYTES = 2**24
MAX_TOTAL_BYTES = 2**28
MAX_XML_FILES = 64


@dataclass
class _Pack:
    names: dict[Path, str] = field(default_factory=dict)
    contents: dict[str, bytes] = field(default_factory=dict)
    xml_files: int = 0


def pack_mjcf(file: Path, origin: str) -> Bundle:
    """The model with its includes written out, and its assets beside it.

    Packing the result again changes nothing, so equal bundles mean an unchanged robot.
    """
    pack = _Pack()
    try:
        return Bundle.of(_add(pack, file, is_model=True), pack.contents, origin)
    except RecursionError:
        raise CellError("its elements are nested too deeply for an arm.") from None


def packaged_mjcf(name: str) -> str:
    """The text of an arm in models/, which is inside the package in a wheel, or else beside it."""
    package = Path(__file__).parents[1]
    root = package if (package / "models").is_dir() else package.parent
    return (root / "models" / name / f"{name}.xml").read_text("utf-8")


def _add(pack: _Pack, file: Path, is_model: bool) -> str:
    """Packs a file once, and returns its name in the pack."""
    if (key := file.resolve()) not in pack.names:
        name = file.name
        while name.lower() in map(str.lower, pack.names.values()):
            name = f"_{name}"
        pack.names[key] = name
        pack.contents[name] = _model(pack, file) if is_model else read_bytes(file, MAX_TOTAL_BYTES)
        if sum(map(len, pack.contents.values())) > MAX_TOTAL_BYTES:
            raise CellError(f"its assets are over {MAX_TOTAL_BYTES >> 20} MiB. Use coarser meshes.")
    return pack.names[key]


def _model(pack: _Pack, file: Path) -> bytes:
    homes: dict[Element, Path] = {}  # the folder of the file that each element was written in
    root, settings = _with_includes(pack, file, file.parent, homes), {}
    for compiler in root.iter("compiler"):
        for key in ("assetdir", "meshdir", "texturedir", "strippath"):
            if key in compiler.attrib:
                settings[key] = compiler.attrib.pop(key).replace("\\", "/")
    for element in root.iter():
        # A cube texture has `fileup`, `fileleft` and so on.
        for key in [key for key, value in element.items() if key.startswith("file") and value]:
            name = element.attrib[key].replace("\\", "/")
            name = Path(name).name if settings.get("strippath") == "true" else name
            own = settings.get("texturedir" if element.tag == "texture" else "meshdir")
            inner = "" if element.tag == "model" else own or settings.get("assetdir", "")
            home = homes[element]
            asset = _find(element, name, file.parent / inner, home / inner, home)
            if key == "file" and element.tag in ("mesh", "texture", "hfield"):
                element.attrib.setdefault("name", asset.stem)  # as MuJoCo would, before renaming
            element.set(key, _add(pack, asset, is_model=element.tag == "model"))
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode").strip().encode() + b"\n"


def _with_includes(pack: _Pack, file: Path, top: Path, homes: dict[Element, Path]) -> Element:
    pack.xml_files += 1
    if pack.xml_files > MAX_XML_FILES:
        raise CellError(f"it includes itself, or over {MAX_XML_FILES} files. Check each <include>.")
    root = _parse(file)
    homes |= dict.fromkeys(root.iter(), file.parent)
    for parent in list(root.iter()):
        children: list[Element] = []
        for child in parent:
            if child.tag == "include":
                included = _find(child, child.get("file", ""), top, file.parent)
                children.extend(_with_includes(pack, included, top, homes))
            else:
                children.append(child)
        parent[:] = children
    return root


def _parse(file: Path) -> Element:
    # MuJoCo allows "--" in a comment and space before the declaration, and strict XML does not.
    text = re.sub(
        r"<!--.*?(-->|\Z)|<\?.*?(\?>|\Z)",
        lambda skipped: "\n" * skipped[0].count("\n"),
        read_text(file, MAX_XML_BYTES, "MJCF"),
        flags=re.S,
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


def _find(element: Element, name: str, *folders: Path) -> Path:
    if file := find_file(name, *folders):
        return file
    raise CellError(
        f"its <{element.tag}> needs {folders[0] / name}, and there is no such file. Put it there, "
        "or correct the path."
    )
