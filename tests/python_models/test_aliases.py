import importlib

import pytest

from python_models.aliases import MOVED


@pytest.mark.parametrize("old", MOVED)
def test_a_released_path_gives_the_moved_module(old):
    new = importlib.import_module(f"python_models.{MOVED[old]}")
    assert importlib.import_module(f"python_models.{old}") is new
    assert new.__spec__.name == f"python_models.{MOVED[old]}"


def test_a_path_that_never_existed_is_still_missing():
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("python_models.data.nothing")
