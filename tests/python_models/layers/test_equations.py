"""The layers that are rearranged for speed, against the thesis's equations written out for one sample."""

import itertools

import pytest
import torch
import torch.nn.functional as F

from python_models.image.backbones import UpDn
from python_models.image.gap import EntitiesToWords
from python_models.layers.dense import Modulated
from python_models.layers.mac import Mac
from python_models.layers.text import Text
from python_models.video import ClipRnConfig, HcrnConfig, VideoSchema
from python_models.video.cliprn import KnowledgeBase
from python_models.video.hcrn.baselines import PooledSubtitles
from python_models.video.hcrn.textual import Segments, TextualStream
from python_models.video.hcrn.visual import VisualStream

DIM = 6


@pytest.fixture(autouse=True)
def _in_float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def shaken(module):
    """Biases start at zero, where leaving one out would change nothing."""
    for weight in module.parameters():
        weight.data.normal_(std=0.4)
    return module.eval()


def sentence(length=4):
    return Text(torch.randn(1, length, DIM), torch.randn(1, DIM), torch.ones(1, length, dtype=torch.bool))


@pytest.mark.parametrize("read", ["linear", "deep"])
def test_mac_follows_eqs_4_7_to_4_14(read):
    mac = shaken(Mac(DIM, 3, read, dropout=0))
    text = sentence()
    base = torch.randn(5, DIM)
    words = text.words[0]
    control = question = text.summary[0]
    memory = mac.initial_memory[0]
    for weight, bias in zip(mac.step_weight, mac.step_bias, strict=True):
        probe = mac.control(torch.cat([control, weight @ question + bias]))
        control = ((probe * words) @ mac.word_score[0]).softmax(0) @ words
        if read == "linear":
            interaction = control * mac.join(torch.cat([memory * base, base], 1))
        else:
            keys = mac.deep["objects"](base)
            joined = F.elu(mac.join(torch.cat([mac.deep["memory"](memory) * keys, keys], 1)))
            interaction = F.elu(control * mac.deep["hidden"](joined))
        memory = mac.write(torch.cat([memory, (interaction @ mac.object_score[0]).softmax(0) @ base]))
    torch.testing.assert_close(mac(text, base[None]).memory[0], memory)


def test_cliprn_follows_eqs_4_2_to_4_6():
    shape = (4, 3, 5, 2, 2)  # clips, frames, channels and the map's size
    base = shaken(KnowledgeBase(ClipRnConfig(dim=DIM, t=6), VideoSchema([], [], "open", shape)))
    video = torch.randn(shape)
    question = torch.randn(DIM)
    frames = base.project(video.flatten(3).mT)  # [clips, frames, cells, dim]
    scores = (base.question(question) * base.frame(frames.mean(2))) @ base.score[0]
    clips = (scores.softmax(1)[..., None, None] * frames).sum(1)
    expected = 0
    for size, g, h in zip((2, 3, 4), base.relations.relate, base.relations.aggregate, strict=True):
        related = [F.elu(g(torch.cat(subset, 1))) for subset in itertools.combinations(clips, size)]
        expected = expected + F.elu(h(torch.stack(related).mean(0)))
    torch.testing.assert_close(base(video[None], question[None])[0], expected)


def modulate(layer: Modulated, rows, *queries):
    return F.linear(torch.cat([rows, *(rows * query for query in queries)], -1), layer.weight, layer.bias)


def test_the_textual_stream_and_its_baseline_follow_eqs_5_17_and_5_18():
    stream = shaken(TextualStream(HcrnConfig(dim=DIM, segments=4, subtitle_form="additive"), queries=2))
    words = torch.randn(7, DIM)
    words[5:] = torch.tensor([[100], [-100]])  # padding, which would win any maximum
    segments = torch.randn(4, 3, DIM)
    queries = torch.randn(2, DIM)
    condition = modulate(stream.select_passage, words[:5], *queries).amax(0)
    objects = modulate(stream.select_segments, segments[:, :2], *queries)
    expected = stream.relation(objects[None], condition[None, None])[0].amax((0, 1))

    passage = Text(words[None, None], None, (torch.arange(7) < 5)[None, None])
    padded = Segments(segments[None, None], (torch.arange(3) < 2)[None])
    torch.testing.assert_close(stream(passage, padded, *queries[:, None, None])[0, 0], expected)
    baseline = PooledSubtitles(DIM, 2, preselect=True)
    baseline.select = stream.select_passage
    torch.testing.assert_close(baseline(passage, *queries[:, None, None])[0, 0], condition)


def test_each_of_three_levels_gets_the_motion_of_its_own_clips():
    config = HcrnConfig(dim=DIM, levels=3, sub_videos=2)
    stream = VisualStream(config, VideoSchema([], [], "open", (6, 4, 5), (6, 3)))
    motion = torch.randn(1, 6, 3)
    of_clips, of_sub_videos, of_video = stream.motion_by_level(motion)
    assert of_clips is motion
    torch.testing.assert_close(of_sub_videos[0], stream.levels[1].summarize(motion.view(2, 3, 3))[0][:, -1])
    torch.testing.assert_close(of_video[0], stream.levels[2].summarize(motion)[0][:, -1])


def test_updn_attends_to_words_and_then_to_regions():
    updn = shaken(UpDn(DIM, dropout=0))
    text = sentence()
    regions = torch.randn(5, DIM)
    words = text.words[0]
    control = (words @ updn.word_probe(text.summary[0])).softmax(0) @ words + text.summary[0]
    attention = updn.score(updn.key(regions) * updn.query(control))[:, 0].softmax(0)
    found = updn(text, regions[None])
    torch.testing.assert_close(found.object_attention[0, 0], attention)
    torch.testing.assert_close(found.memory[0], updn.question(control) * updn.image(attention @ regions))


def test_an_entity_shares_its_attention_among_its_own_words_alone():
    spans = torch.tensor([[[0, 1], [1, 3], [0, 0]]])  # a word, a phrase and padding
    attention = torch.tensor([[0.25, 0.75, 0]])
    words = torch.randn(1, 4, DIM)
    shares = EntitiesToWords(DIM)(attention, torch.randn(1, 3, DIM), spans, words, torch.randn(1, DIM))[0]
    assert [shares[0].item(), shares[1:3].sum().item(), shares[3].item()] == pytest.approx([0.25, 0.75, 0])
