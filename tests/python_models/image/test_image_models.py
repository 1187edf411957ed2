import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import python_models
from benchmarks.suites.tree_lstm import by_recursion
from python_models.core.errors import InputError, InputWarning
from python_models.core.text import treebank_words
from python_models.data.image import datasets
from python_models.data.image.questions import ImageQuestion
from python_models.data.image.scenes import CHANNELS
from python_models.data.image.trees import fit_parse
from python_models.data.vocabulary import list_words
from python_models.features.grounding import referring_spans
from python_models.image import ImageConfig, ImageModel, ImageSchema
from python_models.image.config import GAP_VARIANTS
from python_models.image.gap import divergence
from python_models.image.task.batches import ImageBatcher
from python_models.image.tree_lstm import Forest, TreeLstm
from tests.support import zoo
from tests.support.training import assert_backends_train_alike

BACKBONES = ["lognet", "mac", "updn"]
ABLATIONS = [
    {name: False} for name in ("boxes", "graph_memory", "graph_language", "binding", "binding_memory")
]
ABLATIONS += [
    {"heads": 1},
    {"layers": 1},
    {"hops": 1},
    {"rank": 3, "tied_steps": False},
    {"form": "released"},
]
CONFIGS = [
    {"backbone": name, "gap": gap} for name in BACKBONES for gap in ("none", "words", "full")
] + ABLATIONS


@pytest.fixture(scope="module")
def data(clevr):
    split = datasets.load(clevr, "train", parser="clevr")
    split.priors = datasets.find_priors(clevr, "train", split)
    return split


def build(data, pad_to=1, **changes):
    config = ImageConfig(**{"dim": 8, "word_dim": 4, "hops": 2, "layers": 2} | changes)
    answers = sorted({question.answer for question in data.questions})
    schema = ImageSchema(list_words(q.words for q in data.questions), answers, CHANNELS)
    return ImageModel(config, schema), ImageBatcher(data, config, schema, pad_to)


@pytest.mark.parametrize("changes", CONFIGS, ids=str)
def test_padding_and_batch_order_change_nothing(data, changes):
    model, batcher = build(data, **changes)
    index = np.arange(0, 96, 7)
    batch = batcher(index)[0]
    batch.features[~batch.mask] = torch.nan
    together = model.eval()(batch).logits
    alone = torch.cat([model(batcher(np.array([i]))[0]).logits for i in index])
    torch.testing.assert_close(together, alone, rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(model(batcher(index[::-1])[0]).logits.flip(0), alone, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("gap", ["none", "words", "full"])
def test_bucketed_lengths_change_no_loss(data, gap):
    model, plain = build(data, gap=gap)
    batches = [batcher(np.arange(16)) for batcher in (plain, build(data, pad_to=16, gap=gap)[1])]
    assert batches[1][0].question.ids.shape[1] % 16 == batches[1][0].mask.shape[1] % 16 == 0
    model.eval()
    torch.testing.assert_close(*(model.loss(model(batch), targets) for batch, targets in batches))


@pytest.mark.parametrize("gap", ["none", "full"])
@pytest.mark.parametrize("backbone", BACKBONES)
def test_attention_sums_to_one_and_has_gradients(data, backbone, gap):
    model, batcher = build(data, backbone=backbone, gap=gap)
    batch = batcher(np.arange(0, 96, 7))[0]
    out = model(batch)
    for attention, mask in ((out.word_attention, batch.question.mask), (out.object_attention, batch.mask)):
        torch.testing.assert_close((attention * mask).sum(1), torch.ones(len(mask)))
        assert torch.autograd.grad(attention[:, 0].sum(), model.text.embedding.weight, retain_graph=True)[
            0
        ].any()


@pytest.mark.parametrize("gap", GAP_VARIANTS)
def test_each_variant_of_gap_adds_its_own_losses(data, gap):
    model, batcher = build(data, gap=gap)
    batch, targets = batcher(np.arange(16))
    out = model(batch)
    words = divergence(targets.word_prior, out.word_attention) * (gap in ("words", "linguistic", "full"))
    objects = divergence(targets.object_prior, out.object_attention) * (gap in ("words", "visual", "full"))
    plain = torch.nn.functional.cross_entropy(out.logits, targets.answers)
    torch.testing.assert_close(model.loss(out, targets), plain + words + objects)
    assert (model.tree is None) == (gap in ("none", "words"))


def test_divergence_is_kl_and_skips_empty_priors():
    prior, attention = torch.tensor([[0.5, 0.5, 0], [0, 0, 0]]), torch.tensor([[0.25, 0.25, 0.5], [1, 0, 0]])
    torch.testing.assert_close(divergence(prior, attention), torch.tensor(2.0).log() / 2)


@pytest.mark.parametrize("changes", [{}, {"form": "released"}, {"gap": "full"}], ids=str)
def test_reference_and_fused_losses_agree_over_twenty_steps(data, changes):
    batcher = build(data, **changes)[1]

    def loss(model):
        batch, targets = batcher(torch.randint(96, (8,)).numpy())
        return model.loss(model(batch), targets)

    assert_backends_train_alike(lambda: build(data, dropout=0.0, **changes)[0], loss)


brackets = st.recursive(
    st.just("(W a)"),
    lambda inner: st.lists(inner, min_size=1, max_size=4).map(lambda p: f"(X {' '.join(p)})"),
)


@given(st.lists(brackets, min_size=1, max_size=4))
def test_the_batched_tree_lstm_is_the_plain_recursion(texts):
    trees = [fit_parse(text, ("a",) * text.count("a"), "") for text in texts]
    module, width = TreeLstm(5), max(tree.words for tree in trees)
    words = torch.randn(len(trees), width, 5, requires_grad=True)
    found, ours, theirs = module(words, Forest.of(trees, width)), [], []
    for row, tree in enumerate(trees):
        theirs.append(by_recursion(module, words[row], tree))
        ours.append(found.words[row, found.mask[row]])
        torch.testing.assert_close(found.summary[row], theirs[-1][-1])
    torch.testing.assert_close(ours, theirs)
    leaves = [words, *module.parameters()]
    grads = [
        torch.autograd.grad(torch.cat(s).sin().sum(), leaves, materialize_grads=True) for s in (ours, theirs)
    ]
    torch.testing.assert_close(*grads, rtol=1e-4, atol=1e-4)


@pytest.fixture(scope="module")
def runs(tmp_path_factory, clevr):
    small = {"data": clevr, "steps": 1, "dim": 8, "word_dim": 4, "batch_size": 8}
    depths = {"lognet": {"hops": 2}, "mac": {"hops": 2}, "updn": {}}
    return {
        name: python_models.train(name, out=tmp_path_factory.mktemp(name), gap=gap, **small, **depths[name])
        for name, gap in zip(BACKBONES, ("full", "none", "words"), strict=True)
    }


def legend(figure):
    return " | ".join(text.get_text() for text in figure.legends[0].get_texts())


@pytest.mark.parametrize("backbone", BACKBONES)
def test_a_batch_gives_each_question_its_own_answer(runs, clevr, backbone):
    questions = ["Is there a red cube?", "How many small blue things are there?", "Is there a red cube?"]
    scene = clevr / "CLEVR_val_scenes.json"
    together = runs[backbone].predict(questions, scene=scene, index=[0, 0, 3])
    alone = [
        runs[backbone].predict(q, scene=scene, index=i) for q, i in zip(questions, (0, 0, 3), strict=True)
    ]
    assert [found.probability for found in together] == pytest.approx(
        [a.probability for a in alone], abs=1e-6
    )
    assert len({round(found.probability, 6) for found in alone}) == 3


@pytest.mark.parametrize("backbone", BACKBONES)
def test_the_picture_has_each_step_and_a_legend(runs, clevr, backbone):
    asked = {"scene": clevr / "CLEVR_val_scenes.json", "index": 3}
    answer, figure, _ = runs[backbone].explanation("Is there a red cube?", **asked)
    assert answer == runs[backbone].predict("Is there a red cube?", **asked)
    assert len(figure.axes) == (1 if backbone == "updn" else 2)
    assert all(axes.patches for axes in figure.axes)
    assert "region" in legend(figure)
    assert ("edge" in legend(figure)) == ("bound" in legend(figure)) == (backbone == "lognet")


def test_a_comparison_frames_the_region_that_gets_most_attention(runs, clevr):
    asked = {"scene": clevr / "CLEVR_val_scenes.json", "against": runs["mac"], "allow_unknown": True}
    with pytest.warns(InputWarning, match=r"'\$'"):
        _, figure, details = runs["lognet"].explanation("Is there a $red$ cube?", **asked)
    assert ["mac" in axes.get_title() for axes in figure.axes] == [True, False]
    box = details["boxes"][np.argmax(details["object_attention"])]
    corners = figure.axes[1].patches[0].get_bbox().extents
    np.testing.assert_allclose(corners, np.multiply(box, [480, 320] * 2), rtol=1e-5)
    assert "attention on a region" in legend(figure)


def test_the_scores_are_those_of_the_single_answers(runs, clevr):
    """With the attention on the regions that have a prior, and the usual answer of each kind."""
    trained = runs["mac"]._trained
    split = trained.read(clevr, "val")
    batcher = ImageBatcher(split, trained.saved.config, trained.saved.schema)
    with torch.no_grad():
        out = trained.model.eval()(batcher(np.arange(96))[0])
    given = [trained.saved.schema.answers[number] for number in out.logits.argmax(1)]
    rows = zip(out.object_attention.numpy(), split.priors, strict=True)
    shares = [attention[prior.objects.nonzero()].sum() for attention, prior in rows if prior.objects.any()]
    scores = trained.evaluate(split)
    assert scores["accuracy"] == np.mean([a == q.answer for a, q in zip(given, split.questions, strict=True)])
    assert scores["attention"] == pytest.approx(np.mean(shares), abs=1e-5)
    usual = trained.saved.majority
    assert scores["majority"]["accuracy"] == np.mean([usual[q.kind] == q.answer for q in split.questions])
    split.questions = [question._replace(kind="new") for question in split.questions]
    overall = np.mean([usual[""] == question.answer for question in split.questions])
    assert trained.evaluate(split)["majority"]["accuracy"] == overall


def test_a_model_of_scenes_is_not_scored_on_features_of_the_same_width(tmp_path, vrzoo):
    data = zoo.clevr(tmp_path / "data", scenes=2)
    run = vrzoo.train("updn", data, tmp_path / "run", steps=1)
    sizes = {"ids": range(2), "widths": [8, 8], "heights": [4, 4], "boxes": np.ones((2, 4, 3))}
    zoo.write_hdf5(data / "val_features.h5", obj_features=zoo.noise(2, CHANNELS, 3), **sizes)
    assert "the model's were scenes" in vrzoo.refusal("evaluate", run, "--data", data)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"grid": True}, "extract --grid"),
        ({"gap": "words", "text": "bert"}, "text=lstm"),
        ({"gap": "full", "question_only": True}, "question_only"),
        ({"word_prior_weight": "inf"}, "word_prior_weight"),
        ({"bert_rate": "nan"}, "bert_rate"),
    ],
    ids=str,
)
def test_settings_that_cannot_work_are_refused(tmp_path, clevr, settings, cause):
    with pytest.raises(InputError, match=cause):
        python_models.train("mac", out=tmp_path, data=clevr, steps=1, **settings)


def test_only_phrases_that_name_something_are_grounded():
    words = treebank_words("What is there beside this one, and which side of this red ball is it?")
    parse = (
        "(S (WHNP What) is (NP there) beside (NP this one) and"
        " (WHNP which side) of (NP (NP this) red ball) is (NP it))"
    )
    spans = referring_spans(ImageQuestion("", "", words, None), fit_parse(parse, words, ""))
    assert [" ".join(words[slice(*span)]) for span in spans] == ["which side", "this red ball"]


def test_grounds_hint_names_its_own_flag(tmp_path, vrzoo):
    assert "--parser NAME" in vrzoo.refusal("ground", tmp_path, "--data", zoo.gqa(tmp_path))


@pytest.mark.slow
def test_priors_draw_attention_to_the_right_objects(tmp_path, vrzoo, clevr):
    settings = (
        "dim=16",
        "word_dim=16",
        "batch_size=32",
        "warmup_steps=0",
        "learning_rate=0.02",
        "curriculum_steps=0",
    )
    runs = [
        vrzoo.train("updn", clevr, tmp_path / gap, f"gap={gap}", *settings, steps=80)
        for gap in ("none", "words")
    ]
    without, guided = (
        vrzoo.json("evaluate", run, "--data", clevr, "--split", "train")["attention"] for run in runs
    )
    assert guided > without + 0.2


def test_gqa_with_parses_from_a_file_and_priors_from_its_annotations(tmp_path, vrzoo):
    data = zoo.gqa(tmp_path / "gqa")
    command = "train", "lognet", "--data", data, "--out", tmp_path / "run", "--set", "gap=full"
    assert "train_parses.txt" in vrzoo.refusal(*command)
    for split in ("train", "val"):
        trees = [f"(ROOT (S well , (WHNP what color) is (NP the {name}) ?))\n" for name in ("cat", "dog")]
        zoo.write(data / f"{split}_parses.txt", "".join(trees * 6))
    run = vrzoo.train("lognet", data, tmp_path / "run", "gap=full", "hops=2")
    scores = vrzoo.json("evaluate", run, "--data", data, "--predictions", tmp_path / "out.json")
    assert scores["groups"].keys() == {"query", "open", "about attr"}
    assert json.loads((tmp_path / "out.json").read_text())[0].keys() == {"questionId", "prediction"}


def test_vqa_and_its_rephrasings(tmp_path, vrzoo):
    zoo.vqa(zoo.vqa(tmp_path), "valrep2014_humans_og", rephrased=True)
    # The model knows only "yes", which is now wrong for two of the second image's four wordings.
    notes = tmp_path / "v2_mscoco_valrep2014_humans_og_annotations.json"
    votes = json.loads(notes.read_text())
    for note in votes["annotations"][-2:]:
        note["answers"] = [{"answer": "no"}] * 10
    zoo.write(notes, votes)
    run = vrzoo.train("updn", tmp_path, tmp_path / "run", "least_uses=1")
    scores = vrzoo.json(
        "evaluate", run, "--data", tmp_path, "--split", "valrep", "--predictions", run / "out.json"
    )
    assert scores["accuracy"] == 0.75
    assert scores["consensus"] == pytest.approx({"1": 3 / 4, "2": 7 / 12, "3": 1 / 2, "4": 1 / 2})
    asked = python_models.load(run, data=tmp_path).predict("Is it a cat?", image="7")
    assert asked.probability < 0.99  # a softmax over its one answer would be sure
    assert scores["groups"].keys() == {"yes/no", "original", "rephrased"}
    assert json.loads((run / "out.json").read_text())[1] == {"question_id": 7001, "answer": "yes"}
    assert vrzoo.json("evaluate", run, "--data", tmp_path, "--split", "train-long")["count"] == 2
