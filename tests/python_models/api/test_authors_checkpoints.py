"""An authors' checkpoint answers questions, and starts a run."""

import json
import shutil

import pytest
import torch

import python_models
from python_models import InputError, compat
from tests.support import zoo
from tests.support.training import weights

ARGUMENTS = {"vision_dim": 6, "module_dim": 8, "word_dim": 4, "spl_resolution": 1, "question_type": "frameqa"}
ARGUMENTS |= {"k_max_frame_level": 4, "k_max_clip_level": 4}


@pytest.fixture
def authors(tmp_path):
    """The network, and its checkpoint. `data` holds its vocabulary and features, but no questions."""
    data = tmp_path / "data"
    zoo.authors_questions(data, "unused.pt").unlink()
    zoo.video_features(data, range(8))
    network = compat.HCRNNetwork(**ARGUMENTS, vocab=json.loads((data / "x_vocab.json").read_text())).eval()
    with torch.no_grad():
        network.output_unit.classifier[-1].bias[2] = 3  # "dog"
    (tmp_path / "release").mkdir()
    checkpoint = tmp_path / "release" / "model.pt"
    torch.save({"state_dict": network.state_dict(), "model_kwargs": ARGUMENTS}, checkpoint)
    return network, checkpoint


def test_it_answers_as_its_own_class_does(authors, tmp_path, vrzoo):
    network, checkpoint = authors
    command = "predict", checkpoint, "--question", "What is it?", "--video", 5
    assert "--data" in vrzoo.refusal(*command)
    found = vrzoo.json(*command, "--data", tmp_path / "data")

    appearance = torch.tensor(5 / 32 + 0.01 * zoo.noise(4, 4, 6, seed=5))[None]
    motion = torch.tensor(5 / 32 + 0.01 * zoo.noise(4, 6, seed=5))[None]
    chances = network(None, None, appearance, motion, torch.tensor([[2, 3, 4]]), torch.tensor([3])).softmax(1)
    assert found == {"answer": "dog", "probability": pytest.approx(chances[0, 2].item(), abs=1e-5)}
    given_the_file = python_models.load(checkpoint, data=tmp_path / "data" / "x_vocab.json")
    assert given_the_file.predict("What is it?", video=5).probability == found["probability"]


def test_it_starts_a_run_on_other_words(authors, tmp_path):
    network, checkpoint = authors
    shutil.move(tmp_path / "data" / "x_vocab.json", checkpoint.parent)
    data, out = zoo.tgif(tmp_path / "tgif", "frameqa"), tmp_path / "run"
    python_models.train("hcrn", out=out, data=data, init=checkpoint, steps=1, learning_rate=0)
    words = json.loads((out / "config.json").read_text())["details"]["schema"]["words"]
    theirs = network.state_dict()["linguistic_input_unit.encoder_embed.weight"]
    ours = weights(out)["text.embedding.weight"]
    assert ours[[words.index(word) for word in ("<unknown>", "what", "dog")]].equal(theirs[[1, 2, 6]])


def test_weights_that_are_not_finite_are_refused(authors, tmp_path):
    network, checkpoint = authors
    network.output_unit.classifier[-1].bias.data[0] = torch.inf
    torch.save({"state_dict": network.state_dict(), "model_kwargs": ARGUMENTS}, checkpoint)
    with pytest.raises(InputError, match="not finite"):
        python_models.load(checkpoint, data=tmp_path / "data")
