import json
import pickle

import numpy as np
import pytest
import torch

from python_models import compat
from python_models.api.stored import load_trained
from python_models.core.errors import InputError
from python_models.video.task.batches import VideoBatcher
from tests.support import zoo
from tests.support.records import Record

RECORDS = ["hcrn-action", "hcrn-count", "hcrn-frameqa", "lognet"]


@pytest.mark.parametrize("name", RECORDS)
def test_outputs_and_gradients_match_the_release(name):
    Record(name).assert_reproduced("cpu")


@pytest.mark.parametrize("name", RECORDS)
def test_every_trainable_weight_gets_a_gradient(name):
    record = Record(name)
    module = record.build(module_dim=8)
    out = module(*record.inputs())
    (out[0] if name == "lognet" else out).square().sum().backward()
    assert [key for key, p in module.named_parameters() if p.requires_grad and p.grad is None] == []


def test_lognets_attention_is_as_wide_as_the_longest_question():
    record = Record("lognet")
    module = record.build(module_dim=8).eval()
    question, lengths, *objects = record.inputs()
    tight = module(question[:, : lengths.max()], lengths, *objects, vis=True)[1]
    loose = module(torch.nn.functional.pad(question, (0, 5)), lengths, *objects, vis=True)[1]
    torch.testing.assert_close(loose, tight)
    assert tight["ctrl_head_1"].shape[-1] == tight["ling_vis_binding"].shape[-1] == lengths.max()


def test_lognet_ignores_masked_objects_and_shows_its_attention():
    record = Record("lognet")
    module = record.build(module_dim=8).eval()
    question, lengths, features, boxes = record.inputs()
    logits, attention = module(question, lengths, features[:, :4], boxes[:, :4], vis=True)
    masked = module(question, lengths, features, boxes, object_mask=(torch.arange(6) < 4).expand(3, -1))
    torch.testing.assert_close(masked[0], logits, rtol=1e-4, atol=1e-4)
    assert masked[1] == {}
    assert (attention["ctrl_head_2"].shape, attention["ling_vis_binding"].shape) == ((3, 3, 7), (3, 3, 4, 7))


def save_checkpoint(path, network, arguments):
    state = {f"module.{key}": value for key, value in network.state_dict().items()}
    torch.save({"epoch": 3, "state_dict": state, "optimizer": {}, "model_kwargs": arguments}, path)
    return path


def test_an_hcrn_checkpoint_evaluates_as_its_own_class_does(tmp_path, vrzoo):
    name = "tgif-qa_frameqa_val_questions.pt"
    fields = pickle.loads(
        zoo.authors_questions(tmp_path, name, video_ids=[5, 3], video_names=["a", "b"]).read_bytes()
    )
    zoo.video_features(tmp_path, range(8))
    arguments = {
        "vision_dim": 6,
        "module_dim": 8,
        "word_dim": 4,
        "k_max_frame_level": 4,
        "k_max_clip_level": 4,
    }
    arguments |= {"spl_resolution": 1, "question_type": "frameqa"}
    network = compat.HCRNNetwork(
        **arguments, vocab=json.loads((tmp_path / "x_vocab.json").read_text())
    ).eval()
    checkpoint = save_checkpoint(tmp_path / "model.pt", network, arguments)
    assert vrzoo.json("evaluate", checkpoint, "--data", tmp_path)["count"] == 2

    trained = load_trained(checkpoint, tmp_path)
    batch = VideoBatcher(trained.read(tmp_path, "val"), trained.saved.config, trained.saved.schema)(
        np.arange(2)
    )[0]
    text = torch.tensor(fields["questions"]).long(), torch.tensor(fields["questions_len"])
    torch.testing.assert_close(
        trained.model(batch), network(None, None, batch.appearance, batch.motion, *text)
    )


def test_a_lognet_checkpoint_evaluates_on_the_authors_files(tmp_path, vrzoo):
    zoo.authors_questions(tmp_path, "clevr_val_questions.pt", image_ids=[1, 0])
    sizes = {"widths": [480, 480], "heights": [320, 320]}
    zoo.write_hdf5(
        tmp_path / "val_feature.h5",
        ids=[0, 1],
        obj_features=zoo.noise(2, 5, 4),
        boxes=zoo.noise(2, 4, 4),
        **sizes,
    )
    cfg = Record("lognet").values(Record("lognet").data["init"])["cfg"]
    network = compat.LOGNet(cfg, 5, 2, json.loads((tmp_path / "x_vocab.json").read_text()), module_dim=8)
    with torch.no_grad():
        network.output_unit.classifier[-1].bias[2] = 100  # always "dog"
    checkpoint = save_checkpoint(tmp_path / "model.pt", network, {"cfg": cfg, "img_size": 5, "max_step": 2})
    assert vrzoo.json("evaluate", checkpoint, "--data", tmp_path)["accuracy"] == 0.5


def test_a_checkpoint_that_names_code_is_refused(tmp_path):
    class Planted:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save({"state_dict": {}, "model_kwargs": Planted()}, tmp_path / "model.pt")
    with pytest.raises(InputError, match="plain tensors"):
        load_trained(tmp_path / "model.pt", tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["hcrn-action", "hcrn-frameqa", "lognet"])
def test_a_drop_in_that_was_built_without_memory_can_be_initialised(name):
    model = Record(name).build(device="meta", dtype=torch.bfloat16)
    assert all(weight.is_meta and weight.dtype == torch.bfloat16 for weight in model.parameters())
    model.to_empty(device="cpu")
    with torch.no_grad():
        for weight in model.parameters():
            weight.fill_(torch.nan)
    model.reset_parameters()
    assert [key for key, weight in model.named_parameters() if weight.isnan().any()] == []
    for key, buffer in Record(name).build(dtype=torch.bfloat16).named_buffers():
        assert torch.equal(model.get_buffer(key), buffer), key
