import pytest

from . import build
from .worker import Worker


@pytest.fixture(scope="session")
def needs_emulator():
    if problem := build.toolchain_problem():
        pytest.skip(problem)


@pytest.fixture(scope="session")
def emulator(needs_emulator):
    """An emulated H100. `emulator.call(function, *arguments)` runs a module's function on it."""
    with Worker("sm_90") as worker:
        yield worker
