"""The cell that the tests of `commission` measure."""

import pytest

from mjx_insert.cell.workcell import make_workcell


@pytest.fixture(scope="module")
def workcell(factory):
    return make_workcell(factory)
