import os
import tempfile

import pytest
import torch
from hypothesis import HealthCheck, settings

from .support import interpreter

if not torch.cuda.is_available():
    interpreter.enable()
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # for child processes
    torch.set_num_threads(1)  # workers share the cores; test_threads.py covers more
os.environ.pop("VRKERNELS_BACKEND", None)
_CACHE = tempfile.TemporaryDirectory()  # so that the user's own profile changes no test
os.environ["VRKERNELS_CACHE"] = _CACHE.name
pytest.register_assert_rewrite("tests.support.checks", "tests.support.records")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("VRKERNELS_EXAMPLES", "15")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

from .emulator.fixtures import emulator, needs_emulator  # noqa: E402, F401
from .support.backends import backend, each_cpu, fused_backend, gpu, native  # noqa: E402, F401


def pytest_configure(config):
    """A broken kernel must not pass as the reference."""
    config.addinivalue_line("filterwarnings", "error::vrkernels.backends.FallbackWarning")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
