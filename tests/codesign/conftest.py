"""The tasks that the tests of co-design share."""

import pytest

from mjx_insert import codesign
from tests.codesign.support import PADDLE


@pytest.fixture(scope="session")
def paddle():
    return codesign.load_task(PADDLE)


@pytest.fixture(scope="session")
def flip_rig():
    return codesign.make_rig(codesign.load_task("flip"))
