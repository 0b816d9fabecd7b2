"""Cuts a long kernel into functions, since a C compiler's time grows with the square of one's."""

import itertools
import re

LONGEST = 1500  # statements in a part
WHOLE = 10_000  # a kernel of fewer compiles quickly as it is, and runs faster

_NAME = re.compile(r"\bv\d+(?:_\d+)?\b")


def split(lines: list[str]) -> tuple[list[str], list[str]]:
    """The functions, and the body that calls them, for what `Statements` wrote on `in` and `out`.

    A value that another part needs is kept in the array `kept`.
    """
    if len(lines) < WHOLE:
        return [], lines
    runs = itertools.groupby(lines, lambda line: line.startswith("const"))
    parts = [(plain, x) for plain, run in runs for x in itertools.batched(run, LONGEST)]
    places: dict[str, int] = {}
    for plain, part in parts:
        own = {line.split()[2] for line in part} if plain else set()
        for name in _NAME.findall("\n".join(part)):
            if name not in own:
                places.setdefault(name, len(places))
    functions, body = [], [f"lanes kept[{len(places)}];"]
    for index, (plain, part) in enumerate(parts):
        own = {line.split()[2] for line in part} if plain else set()
        if not plain:
            body += (_read_kept(line.removeprefix("lanes "), places, own) for line in part)
            continue
        functions.append(
            f"static __attribute__((noinline)) void part_{index}"
            "(const lanes *restrict in, lanes *restrict kept) {"
        )
        for line in part:
            name, text = line.split()[2], _read_kept(line, places, own)
            functions.append(f"{text} kept[{places[name]}] = {name};" if name in places else text)
        functions.append("}")
        body.append(f"part_{index}(in, kept);")
    return functions, body


def _read_kept(line: str, places: dict[str, int], own: set[str]) -> str:
    return _NAME.sub(
        lambda found: found[0] if found[0] in own else f"kept[{places[found[0]]}]", line
    )
