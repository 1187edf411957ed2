"""Fewer clips, frames or objects than a drop-in was built for, against the release's rule written out."""

import itertools

import pytest
import torch
import torch.nn.functional as F

from python_models.compat import HCRNNetwork
from vrkernels.compat import CRN, convert_optimizer_state

ALL_SUBSETS = 40
DIM = 4
VOCAB = {"question_token_to_idx": range(9), "question_answer_token_to_idx": range(9)}


def linear(state, key, x):
    return F.linear(x, state[f"{key}.weight"], state[f"{key}.bias"])


def plain_crn(state, prefix, most, objects, cond):
    """Layer i serves the subsets that leave out i objects. Layer 0 is skipped for just `most` objects."""
    n = len(objects)
    results = []
    for layer in range(int(n > 2 and n == most), min(n - 1, most)):
        means = torch.stack(
            [sum(chosen) / len(chosen) for chosen in itertools.combinations(objects, n - layer)]
        )
        joined = torch.cat([means, cond.expand_as(means)], -1)
        related = F.elu(linear(state, f"{prefix}k_objects_fusion.{layer}", joined))
        if f"{prefix}gate_k_objects_fusion.0.bias" in state:
            related = related * linear(state, f"{prefix}gate_k_objects_fusion.{layer}", joined).sigmoid()
        results.append(related.mean(0))
    return results


def plain_rows(state, frames, clips, appearance, motion, question):
    state = {key.removeprefix("visual_input_unit."): value for key, value in state.items()}
    asked = linear(state, "question_embedding_proj", question)

    def level(name, most, objects, moving, asked):
        moving = linear(state, f"{name}_level_motion_proj", moving)
        objects = plain_crn(state, f"{name}_level_motion_cond.", most, objects, moving)
        return torch.stack(plain_crn(state, f"{name}_level_question_cond.", most - 2, objects, asked), 1)

    seen = linear(state, "appearance_feat_proj", appearance)
    of_clips = [
        level("clip", frames, seen[:, i].unbind(1), motion[:, i], asked) for i in range(seen.shape[1])
    ]
    lstm = torch.nn.LSTM(motion.shape[-1], DIM, batch_first=True)
    weights = {name: state[f"sequence_encoder.{name}"] for name in lstm.state_dict()}
    summary = torch.func.functional_call(lstm, weights, motion)[0][:, -1:]
    return level("video", clips, of_clips, summary, asked[:, None]).flatten(1, 2)


def randomised(module):
    """Also its state, as leaves of a second graph."""
    torch.manual_seed(0)
    state = {k: torch.rand(v.shape) - 0.5 * ("running" not in k) for k, v in module.state_dict().items()}
    module.load_state_dict(state)
    return module.eval(), {key: value.requires_grad_() for key, value in state.items()}


def assert_same_gradients(module, state, found, expected, keys):
    cotangent = torch.randn(found.shape)
    found.backward(cotangent)
    expected.backward(cotangent)
    for parameter in module.parameters():  # the released keys then name the gradients
        parameter.data = parameter.data * 0 if parameter.grad is None else parameter.grad
    gradients = module.state_dict()
    wanted = {
        key: torch.zeros_like(state[key]) if state[key].grad is None else state[key].grad for key in keys
    }
    torch.testing.assert_close({key: gradients[key] for key in keys}, wanted, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("built", "most", "given"), [(6, 6, 5), (6, 6, 2), (6, 4, 4), (6, 3, 5), (5, 2, 7)])
@pytest.mark.parametrize("gating", [False, True])
def test_a_crn_takes_any_number_of_objects_that_it_has_layers_for(built, most, given, gating):
    module, state = randomised(CRN(DIM, built, most, gating, ALL_SUBSETS))
    objects, cond = torch.randn(given, 2, DIM).unbind(), torch.randn(2, DIM)
    found = torch.stack(module(objects, cond))
    expected = torch.stack(plain_crn(state, "", most, objects, cond))
    torch.testing.assert_close(found, expected)
    assert_same_gradients(module, state, found, expected, list(state))


def test_a_single_object_has_no_relations():
    assert CRN(DIM, 4, 4)([torch.zeros(2, DIM)], torch.zeros(2, DIM)) == []


def network(frames=6, clips=5, kind="count", draws=ALL_SUBSETS):
    return HCRNNetwork(3, DIM, 5, frames, clips, draws, VOCAB, kind)


def inputs(frames, clips):
    options = torch.randint(1, 9, (2, 5, 3)), torch.full((2, 5), 3)
    video = torch.randn(2, clips, frames, 3), torch.randn(2, clips, 3)
    return *options, *video, torch.tensor([[1, 2, 3], [4, 5, 0]]), torch.tensor([3, 2])


@pytest.mark.parametrize(("frames", "clips"), [(6, 5), (5, 5), (6, 4), (4, 3), (3, 3)])
def test_hcrn_takes_fewer_frames_and_clips(frames, clips):
    module, state = randomised(network())
    given, seen = inputs(frames, clips), {}
    module.model.pool.register_forward_pre_hook(lambda _, got: seen.update(rows=got[0], question=got[1]))
    assert module(*given).shape == (2, 1)
    expected = plain_rows(state, 6, 5, *given[2:4], seen["question"][:, 0].detach())
    torch.testing.assert_close(seen["rows"][:, 0], expected)
    visual = [key for key in state if key.startswith("visual_input_unit.")]
    assert_same_gradients(module, state, seen["rows"][:, 0], expected, visual)


def test_the_authors_loop_trains_layer_zero_once_it_runs_and_resumes():
    module = network(kind="action", draws=1)
    optimizer = torch.optim.Adam(module.parameters(), 0.1)
    layers = module.visual_input_unit.clip_level_motion_cond.k_objects_fusion
    before = [layer.weight.detach().clone() for layer in layers]
    module(*inputs(4, 3)).square().sum().backward()
    optimizer.step()
    changed = [not torch.equal(layer.weight, old) for layer, old in zip(layers, before, strict=True)]
    assert changed == [True, True, True, False, False]
    saved = optimizer.state_dict()
    torch.testing.assert_close(convert_optimizer_state(module, saved)["state"], saved["state"])


def test_a_frozen_crn_keeps_layer_zero_frozen():
    module = CRN(DIM, 5, 5).requires_grad_(False)
    assert not module(torch.randn(3, 2, DIM).unbind(), torch.randn(2, DIM))[0].requires_grad


def test_a_replica_that_could_not_train_layer_zero_says_so():
    module = CRN(DIM, 5, 5)
    given = torch.randn(3, 2, DIM).unbind(), torch.randn(2, DIM)

    def call_a_replica():
        copies = {key: weight.clone() for key, weight in module.named_parameters()}
        return torch.func.functional_call(module, copies, given)

    with pytest.raises(RuntimeError, match="call it once on such a batch"):
        call_a_replica()
    module(*given)
    call_a_replica()[0].sum().backward()
    assert module.k_objects_fusion[0].weight.grad.any()


@pytest.mark.parametrize(("frames", "clips"), [(7, 5), (6, 6), (2, 5), (6, 2)])
def test_hcrn_names_the_numbers_that_would_crash_the_release(frames, clips):
    with pytest.raises(ValueError, match="3 to k_max_clip_level=5 clips, 3 to k_max_frame_level=6 frames"):
        network()(*inputs(frames, clips))


def test_hcrn_needs_motion_for_each_clip():
    given = list(inputs(4, 4))
    given[3] = given[3][:, :3]
    with pytest.raises(ValueError, match=r"video_motion_feat must be \[B, 4 clips"):
        network()(*given)
