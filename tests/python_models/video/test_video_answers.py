"""Typed questions about the built-in videos, and what their answers rest on."""

import math

import numpy as np
import pytest
import torch

import python_models
from python_models.video.task import evidence
from python_models.video.task.sources import Video
from vrkernels.nn import SubsetSampler

QUESTION = "Does the figure jump before the bow?"
SMALL = {"dim": 8, "word_dim": 4, "steps": 1, "fraction": 0.02, "batch_size": 4, "groups": "order"}


@pytest.fixture(scope="module")
def hcrn(tmp_path_factory):
    settings = SMALL | {"streams": "visual,subtitles", "motion_form": "additive", "subtitle_form": "additive"}
    return python_models.train("hcrn", out=tmp_path_factory.mktemp("hcrn"), **settings)


def test_a_batch_gives_each_question_its_own_answer(hcrn):
    questions = [QUESTION, "Does the figure spin?", QUESTION]
    videos = ["bow-jump-spin-wave-clap", "bow-jump-spin-wave-clap", "jump-jump-clap-bow-bow"]
    together = [answer.probability for answer in hcrn.predict(questions, video=videos)]
    alone = [hcrn.predict(q, video=video).probability for q, video in zip(questions, videos, strict=True)]
    assert together == pytest.approx(alone, abs=1e-5)
    assert len({round(chance, 4) for chance in alone}) == 3


def test_the_figure_shows_the_effects_of_clips_subsets_and_subtitles(hcrn):
    answer, figure, details = hcrn.explanation(QUESTION, video="bow-jump-spin-wave-clap")
    assert answer == hcrn.predict(QUESTION, video="bow-jump-spin-wave-clap")
    panels = {axes.get_label(): axes for axes in figure.axes}
    assert [bar.get_height() for bar in panels["clips"].patches] == details["clips"]
    assert panels["clips"].get_xticklabels()[1].get_text() == "2 jump"
    assert [len(subset["clips"]) for subset in details["subsets"]] == [4, 4, 3, 3, 2, 2]
    assert all(subset["effect"] for subset in details["subsets"])
    strongest = max(details["subsets"], key=lambda subset: abs(subset["effect"]))
    assert panels["subsets bars"].patches[0].get_width() == strongest["effect"]
    assert list(panels["subsets"].lines[1].get_xdata()) == strongest["clips"]
    assert [bar.get_width() for bar in panels["cues bars"].patches] == details["subtitles"]
    assert len(figure.legends[0].get_texts()) == 3


class Planted:
    """Its first answer's log-odds are the third clip's feature, plus 1 for each pair with the first clip."""

    def __init__(self):
        self.sampler = SubsetSampler(4, [2], t=6).eval()

    def clip_sampler(self):
        return self.sampler

    def __call__(self, video):
        pairs = (self.sampler(torch.device("cpu"))[0, 0, :, 0] == 0).sum()
        return torch.tensor([[video.features["appearance"][2, 0] + pairs + math.log(2), 0, 0]])


def test_the_evidence_finds_what_was_planted():
    model = Planted()
    video = Video("", {"appearance": np.array([[1], [2], [9], [3]], np.float32)})
    found = evidence.weigh(model, video, 0, model)
    assert found.clips == pytest.approx([0, 0, 9 - 2, 0], abs=1e-5)
    assert len(found.subsets) == 6
    assert [effect for _, effect in found.subsets] == pytest.approx(
        [int(0 in clips) for clips, _ in found.subsets]
    )
    assert video.features["appearance"][2, 0] == 9
