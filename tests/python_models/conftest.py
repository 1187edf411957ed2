import json

import pytest

from python_models.cli.main import main
from tests.support import zoo


class Vrzoo:
    """Runs the command in this process."""

    def __init__(self, capsys):
        self.capsys = capsys

    def __call__(self, *arguments):
        self.capsys.readouterr()
        assert main([str(argument) for argument in arguments]) == 0
        return self.capsys.readouterr().out

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json"))

    def refusal(self, *arguments):
        with pytest.raises(SystemExit) as stopped:
            self(*arguments)
        assert stopped.value.code == 2
        return self.capsys.readouterr().err

    def train(self, model, data, out, *settings, steps=2):
        narrow = [] if model == "soft-paths" else ["dim=8", "word_dim=4"]
        self(
            "train",
            model,
            "--data",
            data,
            "--out",
            out,
            "--max-steps",
            steps,
            "--set",
            "batch_size=8",
            *narrow,
            *settings,
        )
        return out


@pytest.fixture(autouse=True)
def _own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("VRKERNELS_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture
def vrzoo(capsys):
    return Vrzoo(capsys)


@pytest.fixture(scope="session")
def clevr(tmp_path_factory):
    return zoo.clevr(tmp_path_factory.mktemp("clevr"))
