import copy
import pickle

import pytest
import torch

from tests.support.records import Record
from vrkernels import compat

RECORDS = ["crn-vectors", "crn-gated-matrices", "crn-limited", "crn-two-objects", "trn", "log-units"]


@pytest.mark.parametrize("name", RECORDS)
def test_outputs_and_gradients_match_the_release(backend, name):
    if backend.interpreted and name == "log-units":
        pytest.skip("too slow to interpret; its operators are tested on their own")
    Record(name).assert_reproduced(backend.device)


@pytest.mark.parametrize("name", RECORDS)
def test_a_checkpoint_comes_back_as_it_went_in(name):
    record = Record(name)
    expected = {f"0.{key}": value.float() for key, value in record.state().items()}
    parent = torch.nn.Sequential(record.module())
    for holder in (parent, copy.deepcopy(parent), pickle.loads(pickle.dumps(parent))):
        holder.load_state_dict(holder.state_dict(), strict=True)
        torch.testing.assert_close(dict(holder.state_dict()), expected, rtol=0, atol=0)


@pytest.mark.parametrize("name", RECORDS)
def test_every_trainable_weight_gets_a_gradient(name):
    record = Record(name)
    module = record.module().train()
    out = module(*record.inputs())
    sum(part.sum() for part in out).backward()
    assert [k for k, p in module.named_parameters() if p.requires_grad and p.grad is None] == []


def test_a_wrong_checkpoint_is_named_by_the_released_key():
    module = compat.CRN(4, 4, 4)
    state = module.state_dict()
    with pytest.raises(RuntimeError, match=r"size mismatch for k_objects_fusion\.1\.bias"):
        module.load_state_dict(state | {"k_objects_fusion.1.bias": torch.zeros(5)})
    del state["k_objects_fusion.2.weight"]
    assert module.load_state_dict(state, strict=False).missing_keys == ["k_objects_fusion.2.weight"]


def test_crn_draws_spl_resolution_subsets_shared_by_the_batch():
    module = compat.CRN(6, 6, 2, spl_resolution=2)
    module.relation.weight.data.copy_(torch.eye(6, 12))
    objects, cond = list(torch.eye(6).expand(3, 6, 6).unbind(1)), torch.zeros(3, 6)
    seen = set()
    for _ in range(30):
        five = module(objects, cond)[1]  # two distinct subsets of five leave out two objects
        assert torch.equal(five[0], five[2])
        assert sorted((five[0] * 10).round().tolist()) == [1, 1, 2, 2, 2, 2]
        seen.add(tuple(five[0].tolist()))
    assert len(seen) > 5
    assert torch.equal(module.eval()(objects, cond)[1], module(objects, cond)[1])


def test_trn_sums_three_subsets_of_each_size_at_most():
    module = compat.RelationModuleMultiScale(4, 6, 1)
    for block in module.fc_fusion_scales:
        torch.nn.init.zeros_(block[3].weight)
        torch.nn.init.ones_(block[3].bias)
    assert module(torch.randn(2, 6, 4)).tolist() == [[1 + 3 * 4]] * 2


def test_log_units_dropout_and_attentions():
    record = Record("log-units")
    module = record.module()
    inputs = record.inputs()
    assert module.attentions == {}
    assert torch.equal(module(*inputs), module(*inputs, vis=True))
    (B, S, _), N, steps = inputs[0].shape, inputs[2].shape[1], module.max_step
    assert {name: value.shape for name, value in module.attentions.items()} == {
        "ctrl_head_1": (B, steps, S),
        "ctrl_head_2": (B, steps, S),
        "visual_obj_adj": (B, steps, N, N),
        "ling_vis_binding": (B, steps, N, S),
    }
    assert not torch.equal(module.train()(*inputs), module(*inputs))


def test_mismatches_name_their_cause():
    with pytest.raises(ValueError, match="5 objects, but num_objects is 4"):
        compat.CRN(2, 4, 4)([torch.zeros(1, 2)] * 5, torch.zeros(1, 2))
    with pytest.raises(ValueError, match="num_frames=4"):
        compat.RelationModuleMultiScale(2, 4, 3)(torch.zeros(1, 5, 2))
    cfg = Record("log-units").module().cfg
    cfg.train.control_input_unshared = False
    with pytest.raises(ValueError, match="control_input_unshared"):
        compat.LOGUnits(cfg)
