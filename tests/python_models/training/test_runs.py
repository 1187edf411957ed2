"""A run refuses damage and other data, rather than giving a wrong number."""

import errno
import gzip
import json
import shutil
import signal
from pathlib import Path

import h5py
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

import python_models
from python_models import InputError, InputWarning
from python_models.core.digests import feature_digests
from python_models.training.run import Run
from python_models.training.step import Step
from tests.support import zoo
from tests.support.training import at_step, history
from vrkernels._files import as_json_values

TINY = {"dim": 8, "word_dim": 4, "batch_size": 8, "steps": 2}


@pytest.fixture(scope="module")
def finished(tmp_path_factory, clevr):
    out = tmp_path_factory.mktemp("finished")
    python_models.train("updn", out=out, data=clevr, **TINY)
    return out


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


def resume(run, data, model="updn", **settings):
    return python_models.train(model, out=run, data=data, resume=True, **settings)


def edit_json(path, edit):
    content = json.loads(path.read_text())
    edit(content)
    zoo.write(path, content)


def as_format_1(run):
    def strip(config):
        for name in ("init", "data", "identity", "finished", "weights_sha256", "schema_checksum"):
            del config[name]
        config["format_version"] = 1

    edit_json(run / "config.json", strip)
    state = torch.load(run / "checkpoint.pt") | {"format_version": 1, "scaler": None}
    del state["identity"]
    torch.save(state, run / "checkpoint.pt")


@pytest.mark.filterwarnings("error::python_models.InputWarning")
def test_a_packed_and_reformatted_copy_is_the_same_data(run, clevr, tmp_path):
    for file in clevr.iterdir():
        text = json.dumps(json.loads(file.read_text()), indent=2)
        zoo.write(tmp_path / "copy" / f"{file.name}.gz", gzip.compress(text.encode()))
    assert "warnings" not in python_models.evaluate(run, data=tmp_path / "copy")
    assert resume(run, tmp_path / "copy", steps=3).metrics["step"] == 3


@pytest.mark.parametrize("model", ["updn", "soft-paths"])
@pytest.mark.parametrize(
    ("file", "edit"),
    [
        ("val_questions", lambda content: content["questions"][-1].update(answer="9")),
        ("train_scenes", lambda content: content["scenes"][3]["objects"][0].update(material="rubber")),
    ],
)
def test_changed_data_is_noticed(model, file, edit, clevr, tmp_path):
    data = shutil.copytree(clevr, tmp_path / "data")
    settings = TINY if model == "updn" else {"steps": 1, "batch_size": 4}
    trained = python_models.train(model, out=tmp_path / "run", data=data, **settings)
    edit_json(data / f"CLEVR_{file}.json", edit)
    split = file.partition("_")[0]
    with pytest.raises(InputError, match=f"'{split}'.* differs"):
        resume(tmp_path / "run", data, model, steps=3)
    with pytest.warns(InputWarning, match="differs"):
        assert python_models.evaluate(trained, data=data, split=split)["warnings"]


def test_other_features_are_noticed_on_a_split_that_the_run_never_saw(tmp_path):
    trained = python_models.train("hcrn", out=tmp_path / "run", data=zoo.tgif(tmp_path), **TINY)
    assert "warnings" not in python_models.evaluate(trained, data=tmp_path, split="test")
    with h5py.File(tmp_path / "x_motion_feat.h5", "r+") as file:
        file["resnext_features"][...] += 1
    with pytest.warns(InputWarning, match="in its motion"):
        python_models.evaluate(trained, data=tmp_path, split="test")


@pytest.mark.filterwarnings("error::python_models.InputWarning")
def test_a_run_on_part_of_the_data_is_scored_on_all_without_complaint(clevr, tmp_path):
    trained = python_models.train("updn", out=tmp_path, data=clevr, **TINY, groups="count", fraction=0.5)
    for split in ("train", "val"):
        assert python_models.evaluate(trained, data=clevr, split=split)["count"] > trained.metrics["count"]


@pytest.mark.filterwarnings("error::python_models.InputWarning")
def test_a_video_run_on_part_of_the_data_is_scored_without_complaint(tmp_path):
    trained = python_models.train("hcrn", out=tmp_path / "run", data=zoo.tgif(tmp_path), **TINY, fraction=0.5)
    assert "warnings" not in python_models.evaluate(trained, data=tmp_path, split="train")


@given(st.integers(0, 299))
def test_a_change_to_any_features_is_noticed(changed):
    names = [f"{number:03}" for number in range(300)]

    def digests(edited):
        return feature_digests("regions", names, lambda name: name + "!" * (name == edited))

    assert digests(names[changed]) != digests(None)


@pytest.mark.parametrize(("split", "validated_on"), [("trainA", "valA"), ("trainB", None), ("val", None)])
def test_validation_belongs_with_the_training_split(split, validated_on, clevr, tmp_path, capsys):
    data = shutil.copytree(clevr, tmp_path / "data")
    for old, new in (("train", "trainA"), ("train", "trainB"), ("val", "valA")):
        for kind in ("questions", "scenes"):
            shutil.copy(data / f"CLEVR_{old}_{kind}.json", data / f"CLEVR_{new}_{kind}.json")
    metrics = python_models.train("updn", out=tmp_path / "run", data=data, **TINY, split=split).metrics
    assert metrics.get("split") == validated_on
    assert ("accuracy" in metrics) == bool(validated_on) != ("validat" in capsys.readouterr().out)


@given(st.floats(0, 1, exclude_max=True), st.integers(0, 7))
def test_any_flipped_bit_in_the_weights_is_refused(finished, tmp_path_factory, place, bit):
    run = tmp_path_factory.mktemp("flipped")
    shutil.copy(finished / "config.json", run)
    content = bytearray((finished / "model.safetensors").read_bytes())
    content[int(place * len(content))] ^= 1 << bit
    zoo.write(run / "model.safetensors", bytes(content))
    with pytest.raises(InputError, match="damaged"):
        python_models.load(run)


def test_a_changed_vocabulary_is_refused(run):
    edit_json(run / "config.json", lambda config: config["details"]["schema"]["answers"].reverse())
    with pytest.raises(InputError, match=r"config\.json is damaged"):
        python_models.load(run)


def test_a_flipped_bit_in_the_optimisers_state_is_refused(run, clevr):
    checkpoint = run / "checkpoint.pt"
    moment = torch.load(checkpoint)["optimizer"]["state"][0]["exp_avg"].numpy().tobytes()
    zoo.write(checkpoint, checkpoint.read_bytes().replace(moment, bytes([moment[0] ^ 1]) + moment[1:]))
    with pytest.raises(InputError, match=r"checkpoint\.pt is damaged"):
        resume(run, clevr, steps=3)


def test_the_files_of_a_run_that_differs_only_in_its_seed_are_refused(run, clevr, tmp_path):
    python_models.train("updn", out=tmp_path / "other", data=clevr, **TINY, seed=1)
    for name in ("checkpoint.pt", "model.safetensors"):
        shutil.copy(tmp_path / "other" / name, run)
    with pytest.raises(InputError, match="another run's checkpoint"):
        resume(run, clevr, steps=3)
    with pytest.raises(InputError, match="not this run's"):
        python_models.load(run)


def test_a_run_of_format_1_opens_resumes_and_gains_checksums(run, clevr):
    before = python_models.evaluate(run, data=clevr)
    as_format_1(run)
    assert python_models.evaluate(run, data=clevr) == before
    resume(run, clevr, steps=3)
    config = Run(run).read_config()
    assert (config.format_version, list(config.data), len(config.weights_sha256)) == (3, ["train", "val"], 64)


@pytest.mark.parametrize(("added", "message"), [(torch.nan, "not finite"), (1, "older than")])
def test_spoiled_weights_of_format_1_are_refused(run, added, message):
    as_format_1(run)
    state = load_file(run / "model.safetensors")
    save_file(state | {"question.bias": state["question.bias"] + added}, run / "model.safetensors")
    with pytest.raises(InputError, match=message):
        python_models.load(run)


def test_an_interrupted_extension_leaves_no_stale_weights(run, clevr, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        at_step(patch, 3, lambda _: 1 / 0)
        resume(run, clevr, steps=9)
    python_models.load(run)  # as no checkpoint has overtaken them
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        at_step(patch, 3, lambda _: signal.raise_signal(signal.SIGINT))
        resume(run, clevr)
    with pytest.warns(python_models.InputWarning, match="checkpoint of step 4 is used"):
        latest = python_models.load(run).module.state_dict()
    torch.testing.assert_close(dict(latest), dict(torch.load(run / "checkpoint.pt")["model"]), rtol=0, atol=0)
    assert resume(run, clevr, steps=4).metrics["step"] == 4


@pytest.mark.filterwarnings("ignore::python_models.InputWarning")
@pytest.mark.parametrize("name", ["config.json", "checkpoint.pt", "metrics.jsonl", "model.safetensors"])
def test_a_run_still_answers_after_a_resume_that_met_a_full_disk(run, clevr, monkeypatch, name):
    write = Path.write_bytes

    def write_half(path, data):
        if name not in path.name:
            return write(path, data)
        write(path, data[: len(data) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(InputError, match="No space left"):
        patch.setattr(Path, "write_bytes", write_half)
        resume(run, clevr, steps=4)
    assert python_models.evaluate(run, data=clevr)["count"] == 96
    assert resume(run, clevr, steps=4).metrics["step"] == 4


def test_a_folder_in_use_refuses_a_second_training(run, clevr):
    with Run(run).locked(), pytest.raises(InputError, match="in use"):
        resume(run, clevr, steps=3)
    assert resume(run, clevr, steps=3).metrics["step"] == 3


def test_the_latest_of_equal_checkpoints_is_the_best(clevr, tmp_path):
    settings = {"keep": "best", "checkpoint_every": 1, "learning_rate": 0}
    assert python_models.train("updn", out=tmp_path, data=clevr, **TINY, **settings).metrics["step"] == 2
    assert len({row["accuracy"] for row in history(tmp_path)}) == 1


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("gradient_clip=inf", "gradient_clip must be finite"),
        ("minutes=inf", "minutes must be finite"),
        ("word_prior_weight=inf", "word_prior_weight must be finite"),
        ("weight_decay=nan", "weight_decay"),
        (f"epochs={10**30}", "epochs"),
        ("groups=\udca0", "bad setting"),
        ("out=elsewhere", "no setting 'out'"),
        ("batch_norm=true batch_size=3 accumulate=2", "raise batch_size"),
        ("val_split=testB", "testB"),
        ("cuda_graphs=true", "cuda_graphs needs"),
    ],
)
def test_a_setting_that_cannot_work_is_named_and_leaves_no_run(setting, cause, clevr, tmp_path, vrzoo):
    if "cuda" in setting and torch.cuda.is_available():
        pytest.skip("there is a GPU")
    assert cause in vrzoo.refusal(
        "train", "updn", "--data", clevr, "--out", tmp_path, "--set", *setting.split()
    )
    assert not (tmp_path / "config.json").exists()


def test_weights_that_overflow_in_the_last_step_are_not_saved(clevr, tmp_path):
    with pytest.raises(InputError, match="not finite at step 0"):
        python_models.train("updn", out=tmp_path, data=clevr, **TINY | {"steps": 1}, learning_rate=1e300)
    assert not (tmp_path / "model.safetensors").exists() and not (tmp_path / "checkpoint.pt").exists()


def test_a_deeply_nested_settings_file_is_named(tmp_path, vrzoo):
    file = zoo.write(tmp_path / "deep.toml", "groups = " + "[" * 2000 + "]" * 2000)
    assert "deep.toml" in vrzoo.refusal("train", "updn", "--out", tmp_path, "--config", file)


def exhaust_the_gpu():
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")


@pytest.mark.parametrize("exhaust", [lambda: torch.empty(2**60), lambda: bytearray(2**62), exhaust_the_gpu])
def test_running_out_of_memory_is_one_line(exhaust, clevr, tmp_path, vrzoo, monkeypatch):
    monkeypatch.setattr(Step, "__call__", lambda *_: exhaust())
    message = vrzoo.refusal("train", "updn", "--data", clevr, "--out", tmp_path).splitlines()[-1]
    assert message.startswith("vrzoo: out of memory") and "accumulate" in message


def test_a_fault_of_ours_keeps_its_traceback(clevr, tmp_path, vrzoo, monkeypatch):
    monkeypatch.setattr(Step, "__call__", lambda *_: torch.ones(2) @ torch.ones(3))
    with pytest.raises(RuntimeError, match="inconsistent tensor size"):
        vrzoo.train("updn", clevr, tmp_path)


def test_json_holds_no_nan():
    assert as_json_values({1: (float("nan"), -float("inf"), 0.5)}) == {"1": [None, None, 0.5]}
