import errno
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import python_models
import vrkernels
from python_models.core.settings import Settings
from python_models.training.loop import Trainer
from python_models.training.order import BatchOrder
from python_models.training.schedule import Schedule
from tests.support import zoo
from tests.support.training import at_step, history, weights

NOISY = "dropout=0.2", "batch_norm=true", "curriculum_steps=2", "checkpoint_every=2"


def resume(vrzoo, model, data, run):
    vrzoo("train", model, "--data", data, "--out", run, "--resume")
    return run


@pytest.mark.parametrize("step", [1, 5])
@pytest.mark.parametrize("model", ["lognet", "hcrn", "soft-paths"])
def test_a_crashed_run_resumes_to_the_same_bits(tmp_path, vrzoo, clevr, monkeypatch, model, step):
    data, settings = zoo.tgif(tmp_path) if model == "hcrn" else clevr, NOISY[2 * (model != "lognet") :]
    whole = vrzoo.train(model, data, tmp_path / "whole", *settings, steps=8)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        at_step(patch, step, lambda _: 1 / 0)
        vrzoo.train(model, data, tmp_path / "broken", *settings, steps=8)
    resumed = resume(vrzoo, model, data, tmp_path / "broken")
    torch.testing.assert_close(weights(resumed), weights(whole), rtol=0, atol=0)
    assert [row["loss"] for row in history(resumed)] == [row["loss"] for row in history(whole)]


def test_muon_resumes_to_the_same_bits(tmp_path, vrzoo, clevr, monkeypatch):
    settings = *NOISY, "optimizer=muon", "dim=32"
    whole = vrzoo.train("mac", clevr, tmp_path / "whole", *settings, steps=6)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        at_step(patch, 3, lambda _: 1 / 0)
        vrzoo.train("mac", clevr, tmp_path / "broken", *settings, steps=6)
    resumed = resume(vrzoo, "mac", clevr, tmp_path / "broken")
    torch.testing.assert_close(weights(resumed), weights(whole), rtol=0, atol=0)
    state = torch.load(whole / "checkpoint.pt")["optimizer"]["state"]
    assert {"momentum" in entry for entry in state.values()} == {True, False}


@pytest.mark.slow
def test_a_kill_in_the_middle_of_a_checkpoint(tmp_path, vrzoo, clevr):
    script = (
        "import os, sys; from python_models.__main__ import main\n"
        "def cut(file, calls=[]):\n"
        "    calls.append(file)\n"
        "    if len(calls) == 4: os.ftruncate(file, 100); os.kill(os.getpid(), 9)\n"
        "os.fsync = cut; main(sys.argv[1:])"
    )
    settings = "batch_size=8", "dim=8", "word_dim=4", *NOISY
    command = (
        "train",
        "mac",
        "--data",
        clevr,
        "--out",
        tmp_path / "broken",
        "--max-steps",
        "8",
        "--set",
        *settings,
    )
    environment = os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    assert (
        subprocess.run([sys.executable, "-c", script, *command], env=environment).returncode
        == -signal.SIGKILL
    )
    assert (tmp_path / "broken" / ".checkpoint.pt.partial").exists()
    whole = vrzoo.train("mac", clevr, tmp_path / "whole", *NOISY, steps=8)
    torch.testing.assert_close(
        weights(resume(vrzoo, "mac", clevr, tmp_path / "broken")), weights(whole), rtol=0, atol=0
    )


def test_ctrl_c_saves_and_stops(tmp_path, vrzoo, clevr, monkeypatch, capsys):
    whole = vrzoo.train("mac", clevr, tmp_path / "whole", *NOISY, steps=6)
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="130"):
        at_step(patch, 2, lambda _: signal.raise_signal(signal.SIGINT))
        vrzoo.train("mac", clevr, tmp_path / "run", *NOISY, steps=6)
    assert "saved step 3" in capsys.readouterr().err
    torch.testing.assert_close(
        weights(resume(vrzoo, "mac", clevr, tmp_path / "run")), weights(whole), rtol=0, atol=0
    )


@pytest.mark.parametrize("trouble", ["not finite at step 3", "No space left"])
def test_trouble_keeps_the_last_good_checkpoint(tmp_path, vrzoo, clevr, monkeypatch, trouble):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def spoil(trainer):
        if "finite" in trouble:
            trainer.model.question.weight.data.fill_(torch.nan)
        else:
            monkeypatch.setattr(os, "fsync", full)

    at_step(monkeypatch, 3, spoil)
    assert trouble in vrzoo.refusal(
        "train", "updn", "--data", clevr, "--out", tmp_path, "--checkpoint-every", 2
    )
    assert torch.load(tmp_path / "checkpoint.pt")["step"] == 2
    assert not list(tmp_path.glob("*.partial"))


def test_a_run_is_never_overwritten_nor_changed_by_accident(tmp_path, vrzoo, clevr):
    before = weights(vrzoo.train("updn", clevr, tmp_path))
    command = "--data", clevr, "--out", tmp_path
    assert "--resume" in vrzoo.refusal("train", "updn", *command)
    assert "not mac" in vrzoo.refusal("train", "mac", *command, "--resume")
    assert "dim=8" in vrzoo.refusal("train", "updn", *command, "--resume", "--set", "dim=16")
    torch.testing.assert_close(weights(resume(vrzoo, "updn", clevr, tmp_path)), before, rtol=0, atol=0)


def test_a_later_format_is_refused(tmp_path, vrzoo, clevr):
    config = vrzoo.train("updn", clevr, tmp_path) / "config.json"
    zoo.write(config, json.loads(config.read_text()) | {"format_version": 99})
    assert "format version 99" in vrzoo.refusal("evaluate", tmp_path, "--data", clevr)


def test_settings_come_from_a_file_and_then_the_command_line(tmp_path, vrzoo, clevr):
    file = zoo.write(tmp_path / "a.toml", "\ufeffdim = 6\r\nhops = 3\r\nsteps = 9\r\n")
    command = "train", "mac", "--data", clevr, "--out", tmp_path / "run", "--config", file, "--max-steps", 1
    assert "no setting 'hop'" in vrzoo.refusal(*command, "--set", "hop=1")
    assert "hops" in vrzoo.refusal(*command, "--set", "hops=0")
    vrzoo(*command, "--set", "hops=1")
    saved = json.loads((tmp_path / "run" / "config.json").read_text())
    assert (
        saved["details"]["config"]["dim"],
        saved["details"]["config"]["hops"],
        saved["settings"]["steps"],
    ) == (6, 1, 1)
    assert list((tmp_path / "run" / "tensorboard").iterdir())


def test_the_best_checkpoint_is_kept(tmp_path, vrzoo, clevr, monkeypatch):
    at_step(monkeypatch, 18, lambda trainer: trainer.model.classifier[-1].bias.data[-2].add_(50))
    settings = "keep=best", "checkpoint_every=2", "learning_rate=0.02", "warmup_steps=0"
    accuracies = [
        row["accuracy"] for row in history(vrzoo.train("updn", clevr, tmp_path, *settings, steps=20))
    ]
    assert vrzoo.json("evaluate", tmp_path, "--data", clevr)["accuracy"] == max(accuracies) > accuracies[-1]


def first_moments(run):
    """After one step, these are a multiple of its gradients."""
    return [state["exp_avg"] for state in torch.load(run / "checkpoint.pt")["optimizer"]["state"].values()]


def test_accumulation_gives_the_whole_batchs_gradients(tmp_path, vrzoo, clevr):
    runs = [vrzoo.train("lognet", clevr, tmp_path / str(n), f"accumulate={n}", steps=1) for n in (1, 3)]
    torch.testing.assert_close(*map(first_moments, runs), rtol=1e-3, atol=1e-7)


@pytest.mark.parametrize("model", ["soft-paths", "lognet", "mac", "updn", "hcrn", "cliprn-mac"])
def test_mixed_precision_is_near_float32_and_loads_on_another_backend(tmp_path, vrzoo, clevr, model):
    data = zoo.tgif(tmp_path) if model in ("hcrn", "cliprn-mac") else clevr
    settings = [] if model == "soft-paths" else ["dropout=0"] + ["gap=full"] * (data == clevr)
    runs = [
        vrzoo.train(model, data, tmp_path / p, f"precision={p}", *settings) for p in ("float32", "bfloat16")
    ]
    exact, mixed = (history(run)[-1] for run in runs)
    assert mixed["loss"] == pytest.approx(exact["loss"], rel=0.05) and mixed["loss"] != exact["loss"]
    with vrkernels.use_backend("reference"):
        assert vrzoo.json("evaluate", runs[0], "--data", data)["accuracy"] == exact["accuracy"]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_processes_equal_one(tmp_path, vrzoo, clevr):
    settings = (
        "batch_size=7",
        "dim=8",
        "word_dim=4",
        "gap=tree",
    )  # uneven shares, and weights with no gradient
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = str(free.getsockname()[1])
    launcher = (
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node",
        "2",
        "--master-addr",
        "127.0.0.1",
    )
    command = "-m", "python_models", "train", "lognet", "--data", clevr, "--out", tmp_path / "two"
    subprocess.run(
        [*launcher, "--master-port", port, *command, "--max-steps", "3", "--set", *settings],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""},
        cwd=Path(__file__).parents[3],
        check=True,
        timeout=200,
    )
    one = vrzoo.train("lognet", clevr, tmp_path / "one", *settings, steps=3)
    torch.testing.assert_close(first_moments(tmp_path / "two"), first_moments(one), rtol=1e-3, atol=1e-6)
    assert [history(tmp_path / "two")[-1][k] for k in ("count", "accuracy")] == [
        96,
        history(one)[-1]["accuracy"],
    ]


def test_an_epoch_holds_each_example_once():
    lengths = torch.randint(1, 30, (96,)).numpy()
    order = BatchOrder(Settings(batch_size=8), lengths, lengths % 5)
    epochs = [[i for step in range(first, first + 12) for i in order[step]] for first in (0, 12)]
    assert epochs[0] != epochs[1]
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(96))


def test_a_short_run_spends_at_most_half_of_it_in_its_curriculum(tmp_path, clevr):
    python_models.train("soft-paths", data=clevr, out=tmp_path, steps=6)
    assert json.loads((tmp_path / "config.json").read_text())["settings"]["curriculum_steps"] == 3


def test_the_curriculum_ends_when_half_of_a_time_limit_is_used(tmp_path, clevr, monkeypatch):
    """The clock is made to say that each step takes an eighth of the run."""
    longest = []
    monkeypatch.setattr(Schedule, "progress", lambda self, step, seconds: step / 8)
    update = Trainer._update

    def note_lengths(self, parts, progress):
        longest.append(parts[0][0][0].words.shape[1])
        update(self, parts, progress)

    monkeypatch.setattr(Trainer, "_update", note_lengths)
    python_models.train("soft-paths", data=clevr, out=tmp_path, steps=2000)
    assert len(longest) == 8 and max(longest[:5]) < min(longest[5:])
    assert json.loads((tmp_path / "config.json").read_text())["settings"]["curriculum_steps"] == 5
