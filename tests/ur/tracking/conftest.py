"""The fixture that makes tracking benches and closes them."""

import contextlib

import pytest

from tests.support import variant
from tests.ur.tracking.support import Bench


@pytest.fixture
def bench(factory):
    with contextlib.ExitStack() as stack:

        def make(*upstream, tables=None, **options):
            made = Bench(variant(factory, **tables or {}), *upstream, **options)
            return stack.enter_context(contextlib.closing(made))

        yield make
