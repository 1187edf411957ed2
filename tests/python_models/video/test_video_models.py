import itertools

import h5py
import msgspec
import numpy as np
import pytest
import torch
import torch.nn.functional as F

from python_models.core.tokens import padded
from python_models.data.io.recipes import write_recipe
from python_models.data.video.datasets import VideoSplit
from python_models.data.video.questions import VideoQuestion
from python_models.data.video.subtitles import Cue
from python_models.video import ClipRnConfig, ClipRnMac, Hcrn, HcrnConfig, VideoSchema
from python_models.video.hcrn.textual import segment_places
from python_models.video.hcrn.units import SupersetSampler
from python_models.video.inputs import VideoBatch
from python_models.video.task.batches import VideoBatcher
from python_models.video.task.loss import answer_loss
from python_models.video.task.predict import best_answers
from tests.support import zoo
from tests.support.training import assert_backends_train_alike
from vrkernels.nn import ConditionalRelation

BOTH = ("visual", "subtitles")
HCRN = [
    *({}, {"form": "released"}, {"levels": 1}, {"levels": 1.5}, {"levels": 3, "sub_videos": 2}),
    *({"k_max": 1}, {"k_max": 3, "only_k_max": True}, {"k_max": "n/2"}, {"t": 9}, {"sampling": "superset"}),
    *({"motion_at": ()}, {"motion_at": ("clip",)}, {"question_at": ("video",)}, {"question_at": ()}),
    *({"question_form": "additive"}, {"motion_form": "sequential"}, {"condition_on_options": True}),
    *({"streams": ()}, {"streams": ("subtitles",)}, {"streams": BOTH}, {"streams": BOTH, "preselect": False}),
    {"streams": BOTH, "subtitle_form": "multiplicative"},
    *({"question_only": True}, {"streams": BOTH, "relations": False}),
    {"streams": ("subtitles",), "relations": False, "preselect": False},
]
CLIPRN = [
    {},
    {"read": "deep"},
    {"frame_pooling": "max"},
    {"reasoning": "mlp"},
    {"question_only": True},
    *({"video": v} for v in ("trn", "average", "frame")),
]
MODELS = [(Hcrn, changes) for changes in HCRN] + [
    (ClipRnMac, {"mac_steps": 2, **changes}) for changes in CLIPRN
]
SHAPES = {"appearance": (6, 5, 7, 2, 2), "motion": (6, 3)}


def build(kind, changes, decoder="choice"):
    config = (HcrnConfig if kind is Hcrn else ClipRnConfig)(dim=8, word_dim=4, **changes)
    return kind(config, VideoSchema(list("abcdefghij"), list("xyz"), decoder, **SHAPES))


def sentences(*lengths):
    return padded([torch.randint(2, 10, (length,)).tolist() for length in lengths])


def new_batch(decoder="choice"):
    options = sentences(*[1, 3, 2, 2] * 3).grouped(3, 4) if decoder == "choice" else None
    features = (torch.randn(3, *shape) for shape in SHAPES.values())
    return VideoBatch(sentences(2, 6, 4), options, *features, sentences(9, 30, 1))


def first_alone(batch):
    """Without the other examples, nor the padding that they caused."""

    def cut(tokens):
        return tokens._replace(ids=tokens.ids[:1, ..., : tokens.lengths[0].max()], lengths=tokens.lengths[:1])

    return VideoBatch(*(None if p is None else p[:1] if torch.is_tensor(p) else cut(p) for p in batch))


@pytest.mark.parametrize("decoder", ["open", "choice", "count"])
@pytest.mark.parametrize(("kind", "changes"), MODELS, ids=str)
def test_each_configuration_trains_every_weight_and_ignores_padding(kind, changes, decoder):
    model, batch = build(kind, changes, decoder), new_batch(decoder)
    scores = model(batch)
    assert scores.shape == (3, {"open": 3, "choice": 4, "count": 1}[decoder])
    answer_loss(model.config, model.schema, scores, torch.tensor([1, 2, 1])).backward()
    assert [
        name for name, p in model.named_parameters() if p.grad is None or not p.grad.isfinite().all()
    ] == []
    model.eval()
    assert torch.equal(model(batch), model(batch))
    torch.testing.assert_close(model(first_alone(batch)), model(batch)[:1], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "changes"), [(Hcrn, {"streams": BOTH}), (Hcrn, {"form": "released"}), MODELS[len(HCRN)]], ids=str
)
def test_reference_and_fused_losses_agree_over_twenty_steps(kind, changes):
    def loss(model):
        return answer_loss(model.config, model.schema, model(new_batch()), torch.randint(4, (3,)))

    assert_backends_train_alike(lambda: build(kind, changes), loss)


@pytest.mark.parametrize(
    ("kind", "changes"),
    [(Hcrn, {"streams": BOTH}), (Hcrn, {"condition_on_options": True}), MODELS[len(HCRN)]],
    ids=str,
)
@pytest.mark.parametrize("loss", ["hinge", "cross-entropy"])
def test_wider_text_and_a_padding_option_change_no_loss(kind, changes, loss):
    model = build(kind, changes | {"choice_loss": loss}).eval()
    batch = new_batch()
    options = batch.options
    wider = batch._replace(
        question=batch.question._replace(ids=F.pad(batch.question.ids, (0, 3))),
        subtitles=batch.subtitles._replace(ids=F.pad(batch.subtitles.ids, (0, 9))),
        options=type(options)(F.pad(options.ids, (0, 2, 0, 1)), F.pad(options.lengths, (0, 1), value=1)),
        option_mask=(torch.arange(5) < 4).expand(3, -1),
    )
    targets = torch.tensor([1, 3, 0])
    torch.testing.assert_close(
        *(answer_loss(model.config, model.schema, model(own), targets) for own in (batch, wider))
    )


@pytest.mark.parametrize(("kind", "changes"), MODELS, ids=str)
def test_a_model_depends_on_just_the_inputs_that_its_settings_name(kind, changes):
    model = build(kind, changes).eval()
    batch = new_batch()
    other = new_batch()
    scores = model(batch)
    matters = {
        name
        for name in ("appearance", "motion", "subtitles")
        if not torch.equal(model(batch._replace(**{name: getattr(other, name)})), scores)
    }
    assert matters == model.config.inputs


def test_the_baselines_of_table_5_4_pool_without_a_relation():
    model = build(Hcrn, {"streams": BOTH, "relations": False}).eval()
    assert not any(isinstance(module, ConditionalRelation) for module in model.modules())
    batch = new_batch()
    mean = batch.appearance.mean((1, 2, 4, 5), keepdim=True).expand_as(batch.appearance)
    torch.testing.assert_close(model(batch._replace(appearance=mean)), model(batch))


def test_trns_sampler_draws_distinct_subsets_evenly():
    drawn = SupersetSampler(4, [4, 2], t=2)(torch.device("cpu"), 3000)
    assert (drawn[:, 0] == torch.tensor([[0, 1, 2, 3], [-1] * 4])).all()
    assert (drawn[:, 1, 0] != drawn[:, 1, 1]).any(1).all()
    pairs, counts = drawn[:, 1].flatten(0, 1).unique(dim=0, return_counts=True)
    assert pairs.tolist() == [[*pair, -1, -1] for pair in itertools.combinations(range(4), 2)]
    assert (counts - 1000).abs().max() < 130  # five deviations


def test_the_losses_and_the_count_rule():
    choice, count = (build(Hcrn, {}, decoder) for decoder in ("choice", "count"))
    assert (
        answer_loss(choice.config, choice.schema, torch.tensor([[2.0, 1.5, 0.0, 3.0]]), torch.tensor([0]))
        == 0.5 + 0 + 2
    )
    assert answer_loss(count.config, count.schema, torch.tensor([[1.0], [5.0]]), torch.tensor([2, 2])) == 5
    assert best_answers("count", torch.tensor([[-3.0], [2.6], [14.0]])) == [1, 3, 10]


@pytest.mark.parametrize("length", [1, 2, 7, 29, 256])
def test_segments_cover_the_passage(length):
    places, size = segment_places(torch.tensor([length]), 256, 6)
    assert set(places[0, :, : size[0]].flatten().tolist()) == set(range(length))


@pytest.mark.parametrize(
    ("model", "task"), [("hcrn", "action"), ("cliprn-mac", "count"), ("hcrn", "frameqa")]
)
def test_tgif_from_files_to_scores(tmp_path, vrzoo, model, task):
    run = vrzoo.train(model, zoo.tgif(tmp_path, task), tmp_path / "run", f"workers={int(task == 'count')}")
    scores = vrzoo.json("evaluate", run, "--data", tmp_path, "--split", "test")
    assert scores["count"] == 30
    assert ("mse" in scores) == (task == "count")
    assert scores == vrzoo.json("evaluate", run, "--data", tmp_path, "--split", "test")


def test_tvqa_with_subtitles(tmp_path, vrzoo):
    data = zoo.tvqa(tmp_path / "data")
    run = vrzoo.train("hcrn", data, tmp_path / "run", "timestamps=true")
    assert vrzoo.json("evaluate", run, "--data", data, "--predictions", tmp_path / "out.json")["count"] == 9
    assert msgspec.json.decode((tmp_path / "out.json").read_bytes()).keys() == set("012345678")


@pytest.mark.slow
def test_hcrn_learns_to_count_gestures(tmp_path, vrzoo):
    vrzoo(
        "train",
        "hcrn",
        "--out",
        tmp_path,
        "--max-steps",
        300,
        "--set",
        "task=count",
        "dim=32",
        "fraction=0.3",
    )
    scores = vrzoo.json("evaluate", tmp_path, "--split", "test")
    assert scores["mse"] < scores["majority"]["mse"] / 3


def test_features_of_another_backbone_are_refused_unless_only_unread_motion_differs(tmp_path, vrzoo):
    def mark(**recipe):
        with h5py.File(tmp_path / "x_appearance_feat.h5", "r+") as file:
            write_recipe(file, recipe)

    zoo.tgif(tmp_path)
    mark(backbone="resnet", motion="difference")
    run = vrzoo.train("cliprn-mac", tmp_path, tmp_path / "run", "mac_steps=1", steps=1)
    command = "evaluate", run, "--data", tmp_path, "--split", "test"
    mark(backbone="resnet", motion="none")
    assert vrzoo.json(*command)["count"] == 30
    mark(backbone="vit", motion="difference")
    assert "backbone is 'vit', not 'resnet'" in vrzoo.refusal(*command)


def test_bad_features_are_named_before_training(tmp_path, vrzoo):
    command = "train", "hcrn", "--data", zoo.tgif(tmp_path), "--out", tmp_path / "run"
    zoo.video_features(tmp_path, [key for key in range(30) if key != 17])
    assert "17 (gif17)" in vrzoo.refusal(*command)
    (tmp_path / "x_appearance_feat.h5").unlink()
    zoo.write_hdf5(tmp_path / "x_appearance_feat.h5", ids=range(30), resnet_features=zoo.noise(30, 4, 6))
    assert "x_appearance_feat.h5: resnet_features is [30, 4, 6]" in vrzoo.refusal(*command)
    assert not (tmp_path / "run" / "config.json").exists()


@zoo.needs_samples
@pytest.mark.slow
def test_the_genuine_action_questions_with_stand_in_features(tmp_path, vrzoo):
    keys = set()
    for part in ("Train", "Test"):
        table = (zoo.SHARED / "formats" / "tgif-qa" / f"{part}_action_question.csv").read_text()
        keys |= {
            int(line.split("\t")[-1])
            for line in zoo.write(tmp_path / f"{part}_action_question.csv", table)
            .read_text()
            .splitlines()[1:]
        }
    run = vrzoo.train("hcrn", zoo.video_features(tmp_path, sorted(keys)), tmp_path / "run", "batch_size=256")
    assert vrzoo.json("evaluate", run, "--data", tmp_path, "--split", "test")["count"] == 2274


@pytest.mark.parametrize(("most", "expected"), [("all", 300), (256, 256)])
def test_long_subtitles_are_read_whole_unless_a_setting_says_otherwise(most, expected):
    data = VideoSplit([VideoQuestion("0", "a", "a", ("what",), "x")])
    data.subtitles = {"a": [Cue(0, 1, ("what",) * 300)]}
    schema = VideoSchema(["<pad>", "<unknown>", "what"], ["x"], "open")
    batch, _ = VideoBatcher(data, HcrnConfig(streams=("subtitles",), subtitle_words=most), schema)(
        np.arange(1)
    )
    assert batch.subtitles.lengths.tolist() == [expected]
