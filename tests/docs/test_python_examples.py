"""The Python examples in the documentation."""

import re

import pytest

from tests.support import ROOT


@pytest.mark.slow
@pytest.mark.parametrize("page", ["README.md", "docs/api.md", "docs/engines.md", "docs/quoting.md"])
def test_the_documented_examples_run(page, tmp_path, monkeypatch, quick_compiles):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.S)
    # Training has tests of its own, and would take minutes here.
    quick = [example for example in examples if "train(" not in example]
    assert quick
    for example in quick:
        exec(example, {})
