"""A pytest plugin for a machine with only PyTorch, Triton, NumPy and pytest.

What needs any other package is skipped, with that package's name. Only `benchmarks/gpu_check.py` loads
this: in an ordinary run, a missing package is an error.
"""

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from unittest.mock import MagicMock

import pytest

NEVER_MISSING = {"torch", "triton", "numpy", "vrkernels", "python_models", "benchmarks", "tests"}


def _stand_in_for_hypothesis():
    """Property tests share their files with tests that need no hypothesis, so the import must succeed."""

    def skip():
        pytest.skip("hypothesis is not installed")

    hypothesis = MagicMock(__spec__=ModuleSpec("hypothesis", None))
    hypothesis.given = lambda *strategies, **named: lambda test: skip
    hypothesis.settings.return_value.side_effect = lambda test: test
    sys.modules["hypothesis"] = hypothesis


if importlib.util.find_spec("hypothesis") is None:
    _stand_in_for_hypothesis()


def _skip_if_a_package_is_missing(report, call):
    error = call.excinfo.value if report.failed and call.excinfo else None
    while error is not None and not isinstance(error, ModuleNotFoundError):
        error = error.__cause__
    package = error and error.name and error.name.partition(".")[0]
    if package and package not in NEVER_MISSING:
        report.outcome = "skipped"
        report.longrepr = report.nodeid, 0, f"Skipped: {package} is not installed"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    report = yield
    return _skip_if_a_package_is_missing(report, report.call) if report.failed else report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call):
    return _skip_if_a_package_is_missing((yield), call)
