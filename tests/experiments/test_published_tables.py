import json
import re

import actuator
import codesign
import pytest
from comparison import factory, results
from comparison.tray import bottling

from tests.support import ROOT


@pytest.mark.parametrize(
    ("script", "stored", "page"),
    [
        (results, "comparison", "docs/comparison.md"),
        (factory, "factory", "docs/comparison.md"),
        (bottling, "bottling", "docs/comparison.md"),
        (codesign, "codesign", "docs/codesign.md"),
        (actuator, "actuator", "docs/actuators.md"),
    ],
)
def test_the_published_tables_are_those_of_the_stored_results(script, stored, page):
    document = json.loads((ROOT / "experiments" / "results" / f"{stored}.json").read_text())
    text = (ROOT / page).read_text("utf-8")
    assert not document.get("quick")
    made = script.make_tables(document)
    names = made.keys() & re.findall(r"<!-- table: (\w+) -->", text)
    assert names
    assert all(f"<!-- table: {name} -->\n{made[name]}\n" in f"{text}\n" for name in names)
