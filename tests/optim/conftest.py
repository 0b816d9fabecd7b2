"""One compiled block of the regression, and one whole run of it."""

from types import SimpleNamespace

import pytest

from mjx_insert.optim.loop import make_block
from tests.optim.support import fit_kernel, regression


@pytest.fixture(scope="package")
def block():
    return make_block(regression, 8)


@pytest.fixture(scope="package")
def unbroken(block, tmp_path_factory):
    """The folder and the result of a run that nothing interrupted."""
    folder = tmp_path_factory.mktemp("unbroken")
    return SimpleNamespace(folder=folder, kernel=fit_kernel(folder, block))
