"""The fixture drives the program named by $WOOTZ_CHECKING, which `cargo xtask test random` sets."""

import contextlib
import os

import pytest
from random_graphs.engines import Wootz


@pytest.fixture(scope="session")
def wootz():
    with contextlib.closing(Wootz(os.environ["WOOTZ_CHECKING"])) as engine:
        yield engine
