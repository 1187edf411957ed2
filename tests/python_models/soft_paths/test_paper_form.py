"""The choices that the paper leaves open: the guide's averages, the starting weights, and Eq. 10's sums."""

from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import python_models
from python_models.core.errors import InputError
from python_models.soft_paths import SoftPathConfig
from python_models.soft_paths.averages import AveragesEncoder
from python_models.soft_paths.graph import Graph
from python_models.soft_paths.slots.prediction import SumsReadout
from python_models.soft_paths.slots.switches import THRESHOLD, pair_switches, switches
from python_models.soft_paths.slots.traveler import PaperTraveler
from tests.support import zoo

CONFIG = SoftPathConfig(form="paper", switches=True, sums=True, paths=1, length=3, hidden=128)


@given(st.integers(1, 40), st.integers(1, 40))
def test_every_feature_turns_on_a_switch_and_every_switch_has_a_feature(features, units):
    is_on = switches(features, units) + THRESHOLD > 0
    assert is_on.any(0).all() and is_on.any(1).all()
    assert is_on.sum() == max(features, units)


def test_each_feature_has_a_switch_that_needs_it_at_both_ends():
    weights, biases = pair_switches(5, 2, 32)
    one, nothing, no_edge = torch.eye(5), torch.zeros(5, 5), torch.zeros(5, 2)

    def is_on(target, source):
        return torch.cat([target, no_edge, source], 1) @ weights + biases > 0

    needs_both = is_on(one, one) & ~is_on(one, nothing) & ~is_on(nothing, one)
    assert needs_both.sum(1).tolist() == [1] * 5


def test_with_switches_a_path_prefers_no_node_until_a_direction_asks_for_its_feature():
    torch.manual_seed(0)
    traveler = PaperTraveler(CONFIG, 6, 2)
    graph = Graph(torch.eye(6)[None], torch.rand(1, 6, 6, 2).round(), torch.ones(1, 6, dtype=torch.bool))
    directions = torch.zeros(1, 1, 3, CONFIG.direction_dim, requires_grad=True)
    destinations = traveler(graph, directions)[1][0, 0]
    torch.testing.assert_close(destinations, torch.full((6,), 1 / 6))
    for node in range(6):
        (asking,) = torch.autograd.grad(destinations[node], directions, retain_graph=True)
        assert traveler(graph, asking / asking.norm())[1].argmax() == node


def test_the_answer_layer_tells_two_destinations_from_one():
    readout = SumsReadout(CONFIG, 4, 3, 2)
    twins = SimpleNamespace(nodes=torch.tensor([[[1.0, 0, 0], [1, 0, 0]]]))
    one, other, both = (
        readout(twins, torch.zeros(1, 4), torch.tensor([[[0.5, 0.5], found]]))
        for found in ([1.0, 0], [0, 1.0], [1.0, 1])
    )
    assert torch.equal(one, other) and not torch.allclose(one, both)


def test_the_guide_knows_the_order_of_words_and_takes_long_questions():
    torch.manual_seed(0)
    encoder, words, real = AveragesEncoder(4, 3), torch.randn(1, 100, 4), torch.ones(1, 100, dtype=torch.bool)
    assert not torch.allclose(encoder(words, real)[1], encoder(words.flip(1), real)[1], atol=1e-3)


@pytest.mark.parametrize("setting", ["switches", "sums"])
def test_slots_refuse_what_only_the_papers_form_reads(setting):
    with pytest.raises(InputError, match="need form=paper"):
        SoftPathConfig(form="slots", **{setting: True})


def test_fine_tuning_keeps_the_weights_of_each_value_and_answer(tmp_path):
    data = zoo.clevr(tmp_path / "data")
    settings = {"form": "paper", "steps": 1}
    earlier = python_models.train("soft-paths", out=tmp_path / "a", data=data, **settings).module
    scenes = data / "CLEVR_train_scenes.json"
    scenes.write_text(scenes.read_text().replace('"metal"', '"brass"'))
    later = python_models.train(
        "soft-paths", out=tmp_path / "b", data=data, init=tmp_path / "a", learning_rate=0, **settings
    ).module
    places = [later.schema.values.index(value) for value in earlier.schema.values]
    assert len(later.schema.values) > len(places)
    assert torch.equal(later.heads.learned.features[:, places], earlier.heads.learned.features)
    places = [later.answers.index(answer) for answer in earlier.answers]
    assert torch.equal(later.heads.learned.answer.weight[places], earlier.heads.learned.answer.weight)
