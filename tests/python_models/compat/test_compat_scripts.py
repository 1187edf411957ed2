"""What the authors' scripts, and their users, do to each of the five drop-ins."""

import copy
import io
import operator
import pickle
import subprocess
import sys
import zlib

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from tests.support.records import Record, as_tensor
from vrkernels.compat import CRN, convert_optimizer_state

NARROW = {
    "crn-gated-matrices": {},
    "trn": {},
    "log-units": {},
    "hcrn-action": {"module_dim": 8, "spl_resolution": 1},
    "lognet": {"module_dim": 8},
}
# Weights that the release stores but never runs, and so never gives a gradient.
NEVER_RUN = ("k_objects_fusion.0.", "weighted_sum_emb_proj")
# A softmax cancels these.
CANCELLED = ("attn.bias", "attn_head_1.bias", "attn_head_2.bias", "rank_1_outer.bias")
BUFFERS = ("running_mean", "running_var", "num_batches_tracked")
OPTIMIZERS = {
    "adam": lambda parameters: torch.optim.Adam(parameters, 1e-3, weight_decay=0.01, amsgrad=True),
    "sgd": lambda parameters: torch.optim.SGD(parameters, 1e-3, momentum=0.9),
}
each_class = pytest.mark.parametrize("name", NARROW)


def build(name):
    record = Record(name)
    return record.build(**NARROW[name]), record.inputs()


def at(model, path):
    return operator.attrgetter(path)(model)


def weight_keys(model):
    return [key for key in model.state_dict() if not key.endswith(BUFFERS)]


def matters(key):
    return not key.endswith(CANCELLED) and not any(part in key for part in NEVER_RUN)


def backward(model, inputs):
    model.zero_grad()
    loss = (as_tensor(model(*inputs)) - 1).square().mean()
    loss.backward()
    return loss.item()


def step(model, optimizer, inputs):
    loss = backward(model, inputs)
    nn.utils.clip_grad_norm_(model.parameters(), 8)
    optimizer.step()
    return loss


def through_a_file(checkpoint):
    file = io.BytesIO()
    torch.save(checkpoint, file)
    return torch.load(io.BytesIO(file.getvalue()))


class Release:
    """Trains as the authors' class would: with a plain parameter for each key, in the record's order."""

    def __init__(self, name, make_optimizer, frozen="nothing"):
        self.model, self.inputs = build(name)
        self.model.eval()
        state = self.model.state_dict()
        keys = [key for key in Record(name).data["state"] if not key.endswith(BUFFERS)]
        self.weights = {key: nn.Parameter(state[key].clone()) for key in keys if not key.startswith(frozen)}
        self.optimizer = make_optimizer(self.weights.values())

    def step(self):
        backward(self.model, self.inputs)
        for key, weight in self.weights.items():
            if not any(part in key for part in NEVER_RUN):
                weight.grad = at(self.model, key).grad.clone() if matters(key) else torch.zeros_like(weight)
        self.optimizer.step()
        self.model.load_state_dict(self.weights, strict=False)

    def checkpoint(self):
        return through_a_file(
            {"state_dict": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}
        )

    def assert_next_step_matches(self, model, optimizer):
        self.step()
        backward(model.eval(), self.inputs)
        optimizer.step()
        found = {key: value for key, value in model.state_dict().items() if matters(key)}
        assert_close(found, {key: self.model.state_dict()[key] for key in found}, rtol=1e-6, atol=1e-7)


def test_the_parameters_stay_as_saved_optimisers_know_them():
    """A checksum of their names, shapes and order in version 0.1.0."""
    listed = [(key, *p.shape) for name in NARROW for key, p in build(name)[0].named_parameters()]
    assert zlib.crc32(repr(listed).encode()) == 3277805022


@each_class
def test_a_script_trains_saves_resumes_and_evaluates(name):
    def start():
        model, inputs = build(name)
        if name.startswith("hcrn"):
            with torch.no_grad():
                model.linguistic_input_unit.encoder_embed.weight.set_(torch.full((41, 12), 0.25))
        if name == "lognet":
            model.input_unit.encoder_embed.weight.data.copy_(torch.full((30, 300), 0.25))
        wrapped = nn.DataParallel(model)
        assert type(model).__name__ in str(wrapped)
        return wrapped, torch.optim.Adam([p for p in wrapped.parameters() if p.requires_grad], 1e-3), inputs

    model, optimizer, inputs = start()
    vectors = [value.unique().tolist() for key, value in model.state_dict().items() if "encoder_embed" in key]
    assert vectors == [[0.25]] * name.startswith(("hcrn", "lognet"))
    average = copy.deepcopy(model)
    before = backward(model.eval(), inputs)
    for _ in range(2):
        step(model, optimizer, inputs)
        for kept, trained in zip(average.parameters(), model.parameters(), strict=True):
            kept.data.mul_(0.5).add_(trained.data, alpha=0.5)
    assert backward(average.eval(), inputs) < before
    checkpoint = through_a_file({"state_dict": model.state_dict(), "optimizer": optimizer.state_dict()})

    resumed, second, _ = start()
    resumed.load_state_dict(checkpoint["state_dict"])
    second.load_state_dict(convert_optimizer_state(resumed, checkpoint["optimizer"], optimizer=second))
    for pair in ((model, optimizer), (resumed, second)):
        torch.manual_seed(1)
        step(pair[0].train(), pair[1], inputs)
    with torch.no_grad():
        assert torch.equal(as_tensor(resumed.eval()(*inputs)), as_tensor(model.eval()(*inputs)))


@each_class
@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_a_released_run_resumes_with_the_same_step(name, kind):
    release = Release(name, OPTIMIZERS[kind])
    release.step()
    checkpoint = release.checkpoint()
    model, _ = build(name)
    model.load_state_dict(checkpoint["state_dict"])
    optimizer = OPTIMIZERS[kind](model.parameters())
    optimizer.load_state_dict(convert_optimizer_state(model, checkpoint["optimizer"]))
    untouched = release.checkpoint()["optimizer"]
    release.assert_next_step_matches(model, optimizer)
    assert_close(checkpoint["optimizer"]["state"], untouched["state"], rtol=0, atol=0)


def test_an_old_run_with_a_frozen_part_resumes():
    """PyTorch once keyed its states by address, and counted steps in Python."""
    release = Release("hcrn-action", OPTIMIZERS["adam"], frozen="visual_input_unit.clip_level_motion_cond")
    release.step()
    checkpoint = release.checkpoint()
    (group,) = checkpoint["optimizer"]["param_groups"]
    old = {
        "state": {9**9 - key: state | {"step": 1} for key, state in checkpoint["optimizer"]["state"].items()},
        "param_groups": [group | {"params": [9**9 - key for key in group["params"]]}],
    }
    model, _ = build("hcrn-action")
    model.load_state_dict(checkpoint["state_dict"])
    model.visual_input_unit.clip_level_motion_cond.requires_grad_(False)
    optimizer = OPTIMIZERS["adam"]([p for p in model.parameters() if p.requires_grad])
    optimizer.load_state_dict(convert_optimizer_state(model, old, optimizer=optimizer))
    release.assert_next_step_matches(model, optimizer)


def adam_state(shapes):
    """The moments of weight i hold i."""
    moments = [torch.full(shape, float(index)) for index, shape in enumerate(shapes)]
    state = {i: {"step": torch.tensor(3.0), "exp_avg": m, "exp_avg_sq": m} for i, m in enumerate(moments)}
    return {"state": state, "param_groups": [{"lr": 0.5, "params": list(state)}]}


def test_a_state_converts_for_ones_own_model_around_a_drop_in():
    model = nn.ModuleList([nn.Linear(2, 3), CRN(2, 4, 4), nn.Linear(2, 5)])
    converted = convert_optimizer_state(model, adam_state(v.shape for v in model.state_dict().values()))
    names = [name for name, _ in model.named_parameters()]
    found = {names[index]: state["exp_avg"].unique().tolist() for index, state in converted["state"].items()}
    assert found == {
        **{"0.weight": [0], "0.bias": [1]},
        **{"1.relation.weight": [4, 6], "1.relation.bias": [5, 7]},
        **{"2.weight": [8], "2.bias": [9]},
    }
    assert converted["param_groups"] == [{"lr": 0.5, "params": list(range(len(names)))}]


@given(st.integers(2, 7), st.integers(1, 8), st.booleans())
def test_each_moment_of_any_crn_lands_on_its_own_weight(objects, largest, gating):
    model = CRN(2, objects, largest, gating)
    for index, key in enumerate(model.state_dict()):
        nn.init.constant_(at(model, key), index)
    converted = convert_optimizer_state(model, adam_state(v.shape for v in model.state_dict().values()))
    trained = {index: p.detach() for index, p in enumerate(model.parameters()) if p.requires_grad}
    assert_close({index: state["exp_avg"] for index, state in converted["state"].items()}, trained)


def test_a_state_that_does_not_fit_is_named():
    model = CRN(2, 4, 4)
    with pytest.raises(ValueError, match="it has 8 parameters, and the release has 6"):
        convert_optimizer_state(model, adam_state([(2, 4), (2,)] * 4))
    with pytest.raises(ValueError, match=r"k_objects_fusion\.0\.weight is \[3, 6\]"):
        convert_optimizer_state(model, adam_state([(3, 6), (3,)] * 3))
    with pytest.raises(ValueError, match="state_dict"):
        convert_optimizer_state(model, model.state_dict())
    state = adam_state([(2, 4), (2,)] * 3)
    state["state"][4]["step"] = torch.tensor(4.0)
    with pytest.raises(ValueError, match=r"k_objects_fusion\.2\.weight has step 4"):
        convert_optimizer_state(model, state)
    del state["state"][4]
    with pytest.raises(ValueError, match=r"k_objects_fusion\.2\.weight never had a gradient"):
        convert_optimizer_state(model, state)


WRITERS = [
    torch.no_grad()(lambda weight, values: weight.copy_(values)),
    torch.no_grad()(lambda weight, values: weight.set_(values.clone())),
    lambda weight, values: weight.data.copy_(values),
    lambda weight, values: setattr(weight, "data", values.clone()),
    lambda weight, values: nn.init.zeros_(weight).data.add_(values),
]


@each_class
def test_writing_through_every_released_path_sets_what_is_computed(name):
    (source, inputs), (original, _) = build(name), build(name)
    for parameter in source.parameters():
        parameter.data.add_(torch.randn_like(parameter), alpha=0.1)
    expected = as_tensor(source.eval()(*inputs))
    untouched = copy.deepcopy(original.state_dict())
    copies = [copy.deepcopy(original), pickle.loads(pickle.dumps(original))]
    for turn, model in enumerate([*copies, copy.deepcopy(original).double().to(torch.float32)]):
        for index, (key, values) in enumerate(source.state_dict().items()):
            assert at(model, key).shape == values.shape
            WRITERS[(index + turn) % len(WRITERS)](at(model, key), values)
        assert_close(model.state_dict(), source.state_dict(), rtol=0, atol=0)
        assert_close(as_tensor(model.eval()(*inputs)), expected)
    assert_close(original.state_dict(), untouched, rtol=0, atol=0)


@each_class
def test_each_part_freezes_alone_or_says_why_not(name):
    model, _ = build(name)
    keys = [key for key in weight_keys(model) if matters(key)]
    weights = {key: at(model, key) for key in keys}
    paths = {key.rsplit(".", depth)[0] for key in keys for depth in range(key.count(".") + 1)}
    refused = set()
    for path in paths:
        try:
            at(model, path).requires_grad_(False)
            expected = [key for key in keys if f"{key}.".startswith(f"{path}.")]
        except RuntimeError as error:
            assert f"{path} cannot be frozen alone: it is stacked" in str(error)
            refused.add(path)
            expected = []
        assert [key for key, weight in weights.items() if not weight.requires_grad] == expected
        at(model, path).requires_grad_(True)
    stacks = ("k_objects_fusion.", "control_input_u.", "attn_head_")
    assert refused == {path for path in paths if any(stack in path for stack in stacks)}
    model.requires_grad_(True)
    assert not any(p.requires_grad for key, p in model.named_parameters() if key.startswith("unused."))


def test_a_part_frozen_by_its_parameters_stays_as_it_was():
    model, inputs = build("hcrn-action")
    for parameter in model.visual_input_unit.parameters():
        parameter.requires_grad = False
    before = copy.deepcopy(model.state_dict())
    step(model, torch.optim.SGD(model.parameters(), 0.1), inputs)
    moved = {
        key.partition(".")[0] for key, value in model.state_dict().items() if not value.equal(before[key])
    }
    assert moved == {"feature_aggregation", "linguistic_input_unit", "output_unit"}


def test_a_part_serves_as_a_module():
    model, _ = build("hcrn-action")
    crn = model.visual_input_unit.clip_level_question_cond
    prefix = "visual_input_unit.clip_level_question_cond."
    assert [prefix + key for key in crn.state_dict()] == [key for key in model.state_dict() if prefix in key]
    crn.apply(lambda module: isinstance(module, nn.Linear) and nn.init.ones_(module.weight))
    assert all(layer.weight.eq(1).all() for layer in crn.gate_k_objects_fusion)
    assert crn.k_objects_fusion[-1](torch.ones(16)).tolist() == [16] * 8
    crn.load_state_dict({key: torch.full_like(value, 2) for key, value in crn.state_dict().items()})
    weight = model.get_parameter(f"{prefix}k_objects_fusion.2.weight")
    weight.square().sum().backward()
    assert weight.grad.eq(4).all() and not crn.k_objects_fusion[1].weight.grad.any()
    assert type(pickle.loads(pickle.dumps(weight))) is type(copy.deepcopy(weight)) is nn.Parameter

    model.linguistic_input_unit.eval()
    assert not model.model.text.prepare[0].training and model.model.pool.drop.training


def test_an_assignment_takes_effect_or_raises():
    model, _ = build("lognet")
    model.log_units.initial_memory = nn.Parameter(torch.ones(1, 8))
    with torch.no_grad():
        model.log_units.control.control_input_u[1].bias += 3
    state = model.state_dict()
    assert state["log_units.initial_memory"].eq(1).all()
    assert state["log_units.control.control_input_u.1.bias"].eq(3).all()
    with pytest.raises(AttributeError, match="copy_"):
        model.log_units.control.attn_head_1.weight = nn.Parameter(torch.ones(1, 8))
    for holder, name in ((model, "output_unit"), (model.input_unit, "encoder_embed")):
        with pytest.raises(AttributeError, match="cannot be replaced"):
            setattr(holder, name, nn.Identity())
    with pytest.raises(RuntimeError, match="fused into LOGNet"):
        model.log_units.register_forward_hook(print)
    assert not hasattr(model, "input") and not hasattr(model.input_unit, "decoder")


@pytest.mark.slow
def test_the_models_need_only_torch():
    script = """
import sys, torch._dynamo
before = set(sys.modules)
from python_models import compat
compat.HCRNNetwork(2, 2, 2, 4, 4, 1, {"question_token_to_idx": "ab"}, "count")
print(*set(sys.modules) - before)
"""
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    packages = {name.partition(".")[0] for name in loaded.split()} - sys.stdlib_module_names
    assert packages <= {"python_models", "vrkernels", "torch", "numpy"}
    assert "python_models.data" not in loaded and "python_models.training" not in loaded
