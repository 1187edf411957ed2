import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from benchmarks.suites.tree_lstm import by_recursion
from python_models.data.image import datasets
from python_models.data.image.scenes import CHANNELS
from python_models.data.image.trees import fit_parse
from python_models.data.vocabulary import list_words
from python_models.image import ImageConfig, ImageModel, ImageSchema
from python_models.image.batches import ImageBatcher
from python_models.image.config import GAP_VARIANTS
from python_models.image.gap import divergence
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


def build(data, **changes):
    config = ImageConfig(**{"dim": 8, "word_dim": 4, "hops": 2, "layers": 2} | changes)
    answers = sorted({question.answer for question in data.questions})
    schema = ImageSchema(list_words(q.words for q in data.questions), answers, CHANNELS)
    return ImageModel(config, schema), ImageBatcher(data, config, schema)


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


@pytest.mark.parametrize("backbone", BACKBONES)
def test_from_training_to_a_picture(tmp_path, vrzoo, clevr, backbone):
    plain, gap = (vrzoo.train(backbone, clevr, tmp_path / name, f"gap={name}") for name in ("none", "full"))
    scores = vrzoo.json("evaluate", gap, "--data", clevr)
    assert scores["count"] == 96
    assert 0 < scores["attention"] < 1
    asked = "--scene", clevr / "CLEVR_val_scenes.json", "--index", 3, "--question", "Is there a $red$ cube?"
    assert "'$'" in vrzoo.refusal("predict", gap, *asked)
    answer = vrzoo.json("predict", gap, *asked, "--allow-unknown")["answer"]
    for extra in ((), ("--against", plain)):
        drawn = vrzoo.json("explain", gap, *asked, "--allow-unknown", "--out", tmp_path / "a.png", *extra)
        assert drawn["answer"] == answer
        assert np.asarray(Image.open(tmp_path / "a.png")).std() > 5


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
    run = vrzoo.train("updn", tmp_path, tmp_path / "run", "least_uses=1")
    scores = vrzoo.json(
        "evaluate", run, "--data", tmp_path, "--split", "valrep", "--predictions", run / "out.json"
    )
    assert scores["consensus"] == dict.fromkeys("1234", 1)
    assert scores["groups"].keys() == {"yes/no", "original", "rephrased"}
    assert json.loads((run / "out.json").read_text())[1] == {"question_id": 7001, "answer": "yes"}
    assert vrzoo.json("evaluate", run, "--data", tmp_path, "--split", "train-long")["count"] == 2
