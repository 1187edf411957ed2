import json

import pytest
import safetensors.torch
import torch
import transformers

import python_models
from python_models.api.stored import load_trained
from python_models.core.errors import InputError
from python_models.core.tokens import padded
from python_models.features.bert import BertText
from python_models.features.sentences import SentenceEncoder
from python_models.layers.lstm import SummaryLstm
from python_models.layers.text import BiLstm
from python_models.video import HcrnConfig
from tests.support import zoo
from vrkernels.backends import bfloat16
from vrkernels.nn.lstm import Lstm

SIZES = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 3, "num_attention_heads": 2}
PIECES = "[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]", "what", "ann", "jump", "##s", "cube", "is", "red"


def save_encoder(folder, kind="Bert"):
    """As in RoBERTa, the padding token is the second, and zero is the first token of every string."""
    transformers.BertTokenizer(zoo.numbered(*PIECES)).save_pretrained(folder)
    config = getattr(transformers, f"{kind}Config")(vocab_size=len(PIECES), pad_token_id=1, **SIZES)
    getattr(transformers, f"{kind}Model")(config).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def encoders(tmp_path_factory):
    return {kind: str(save_encoder(tmp_path_factory.mktemp(kind), kind)) for kind in ("Bert", "Roberta")}


@pytest.mark.parametrize("kind", ["Bert", "Roberta"])
def test_joined_parts_give_what_the_model_gives_for_the_plain_string(encoders, kind):
    text = BertText(encoders[kind], 4).eval()
    firsts, seconds = [[5, 2], [6, 7, 8, 2]], [[9, 10, 2], [11, 2]]
    found = text.together(padded(firsts), padded(seconds))
    for row, (first, second) in enumerate(zip(firsts, seconds, strict=True)):
        plain = text.project(text.bert(torch.tensor([[0, *first, *second]]))[0][0])
        for part, expected in zip(found, plain[1:].split([len(first), len(second)]), strict=True):
            torch.testing.assert_close(part.words[row, part.mask[row]], expected)
            torch.testing.assert_close(part.summary[row], expected.mean(0))


def test_the_class_token_may_stand_for_the_sentence(encoders):
    text = BertText(encoders["Bert"], 4, summary="cls").eval()
    expected = text.project(text.bert(torch.tensor([[0, 5, 2]]))[0][0, 0])
    torch.testing.assert_close(text(padded([[5, 2], [6, 7, 8, 2]])).summary[0], expected)


def test_padding_never_takes_a_string_past_berts_limit(encoders):
    encode = SentenceEncoder(HcrnConfig(text="bert", bert=encoders["Bert"]), [], pad_to=64)
    assert [encode([("what",) * length]).ids.shape[1] for length in (3, 500)] == [64, 120]


def test_too_many_layers_are_refused(encoders):
    with pytest.raises(InputError, match="has 3 separate layers"):
        BertText(encoders["Bert"], 4, layers=4)


@pytest.mark.parametrize("damage", [lambda weight: None, lambda weight: weight[:, :4].clone()])
def test_an_encoder_with_a_missing_or_misshapen_weight_is_refused(tmp_path, damage):
    file = save_encoder(tmp_path) / "model.safetensors"
    weights = safetensors.torch.load(file.read_bytes())
    name = "encoder.layer.1.output.dense.weight"
    weights[name] = damage(weights[name])
    safetensors.torch.save_file({k: v for k, v in weights.items() if v is not None}, file, {"format": "pt"})
    with pytest.raises(InputError, match=name):
        BertText(str(tmp_path), 4)


def test_hcrn_trains_only_the_last_two_layers(tmp_path, vrzoo, encoders):
    settings = "text=bert", f"bert={encoders['Bert']}", "bert_layers=2", "timestamps=true", "keep=last"
    run = vrzoo.train("hcrn", zoo.tvqa(tmp_path / "data"), tmp_path / "run", *settings)
    before = transformers.AutoModel.from_pretrained(encoders["Bert"]).state_dict()
    after = load_trained(run).model.text.bert.state_dict()
    changed = {name for name, weight in after.items() if not torch.equal(weight, before[name])}
    # Each of Adam's two steps moves a weight by about its rate, which for BERT is a fifth of 1e-4.
    assert max((after[name] - before[name]).abs().max() for name in changed) == pytest.approx(4e-5, rel=0.1)
    assert {".".join(name.split(".")[:3]) for name in changed} == {"encoder.layer.1", "encoder.layer.2"}


def test_a_stored_run_keeps_the_positions_that_it_was_trained_with(tmp_path, vrzoo, encoders):
    settings = "text=bert", f"bert={encoders['Roberta']}", "question_only=true"
    run = vrzoo.train("hcrn", zoo.tgif(tmp_path), tmp_path / "run", *settings, steps=1)

    def shift_from(first_position):
        text = load_trained(run).model.text
        positions = torch.arange(3)[None] + first_position
        expected = text.project(text.bert(torch.tensor([[0, 5, 2]]), position_ids=positions)[0][:, 1:])
        return (text(padded([[5, 2]])).words - expected).abs().max()

    assert shift_from(2) < 1e-5 < shift_from(0)
    config = json.loads((run / "config.json").read_text())
    del config["details"]["own_positions"]
    zoo.write(run / "config.json", config)
    assert shift_from(0) < 1e-5 < shift_from(2)


@pytest.mark.parametrize("summary", ["mean", "cls"])
def test_updn_with_bert(tmp_path, vrzoo, clevr, encoders, summary):
    settings = "text=bert", f"bert={encoders['Bert']}", f"bert_summary={summary}"
    run = vrzoo.train("updn", clevr, tmp_path / "run", *settings)
    model = load_trained(run).model
    start = transformers.AutoModel.from_pretrained(encoders["Bert"])
    assert model.text.summary == summary
    assert not torch.equal(model.text.bert.get_input_embeddings().weight, start.get_input_embeddings().weight)
    if summary == "mean":
        asked = "--scene", clevr / "CLEVR_val_scenes.json", "--question", "What jumps?"
        drawn = vrzoo.json("explain", run, *asked, "--out", tmp_path / "a.png")
        assert drawn["words"] == ["what", "jump", "##s", "[SEP]"]
        assert len(drawn["word_attention"]) == 4


@pytest.mark.parametrize("steps", [1, 5])
def test_the_summary_lstm_equals_pytorchs(steps):
    lstm = SummaryLstm(7, 6)
    x = torch.randn(3, steps, 7, requires_grad=True)
    found, expected = (
        (state, torch.autograd.grad(state.square().sum(), [x, *lstm.parameters()]))
        for state in (lstm.last(x), lstm(x)[0][:, -1])
    )
    torch.testing.assert_close(found, expected)


def test_the_two_way_lstm_equals_pytorchs_on_each_sentence_alone():
    ours = BiLstm(3, 4)
    theirs = torch.nn.LSTM(3, 4, batch_first=True, bidirectional=True)
    backward = {f"{name}_reverse": weight for name, weight in ours.backward.state_dict().items()}
    theirs.load_state_dict(ours.onward.state_dict() | backward)
    x = torch.randn(2, 5, 3)
    states, summary = ours(x, torch.arange(5) < torch.tensor([[5], [2]]))
    for row, length in enumerate((5, 2)):
        expected, (last, _) = theirs(x[row, :length])
        torch.testing.assert_close(states[row, :length], expected)
        torch.testing.assert_close(summary[row], last.flatten())


def test_under_bfloat16_autocast_an_lstm_computes_in_float32():
    """On a GPU, autocast would hand it to cuDNN in float16."""
    lstm = Lstm(3, 4, batch_first=True)
    x = torch.randn(2, 5, 3).bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        states, (hidden, _) = lstm(x)
    assert states.dtype == hidden.dtype == torch.bfloat16
    assert torch.equal(states, lstm(x.float())[0].bfloat16())


def test_a_cpu_that_multiplies_bfloat16_runs_a_wide_lstm_in_it(monkeypatch):
    monkeypatch.setattr(bfloat16, "has_fast_lstm", lambda: True)
    lstm = Lstm(7, 40, batch_first=True)
    x = torch.randn(2, 5, 7).bfloat16().float()
    exact = lstm(x)[0]
    with torch.autocast("cpu", torch.bfloat16):
        states, (hidden, _) = lstm(x)
    assert states.dtype == hidden.dtype == torch.bfloat16
    assert not torch.equal(states, exact.bfloat16())
    results = [
        (out.float(), *torch.autograd.grad(out.sum(), [*lstm.parameters()])) for out in (states, exact)
    ]
    for found, expected in zip(*results, strict=True):
        assert (found - expected).norm() < 0.03 * expected.norm()


def test_a_question_too_long_for_bert_is_refused(tmp_path, vrzoo, clevr, encoders):
    settings = "text=bert", f"bert={encoders['Bert']}", "question_only=true"
    predictor = python_models.load(vrzoo.train("updn", clevr, tmp_path / "run", *settings, steps=1))
    assert not predictor.predict("a " * 119).warnings  # it also gets a separator
    with pytest.raises(python_models.InputError, match="120 word pieces"):
        predictor.predict("a " * 120)
    with pytest.warns(python_models.InputWarning, match="120 word pieces"):
        assert predictor.predict("a " * 120, allow_unknown=True).answer

    zoo.write(tmp_path / "a.png", "")
    zoo.write(tmp_path / "train.csv", f"image,question,answer\na.png,{'a ' * 120},yes")
    message = vrzoo.refusal("train", "updn", "--data", tmp_path, "--out", tmp_path / "b", "--set", *settings)
    assert "question 0" in message and "120 word pieces" in message
