"""What PyTorch's users do to any module: build it elsewhere, reset it, hook it, prune it and adapt it."""

import copy
import gc
import pickle
import weakref
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils import parametrize, prune
from torch.testing import assert_close

import vrkernels
from tests.support.cases import typed_graph
from tests.support.records import Record, as_tensor
from vrkernels import compat

CFG = SimpleNamespace(train=SimpleNamespace(control_input_unshared=True, weight_init="xavier_uniform"))
BUILDERS = {
    "AdditiveAttention": lambda **where: vrkernels.nn.AdditiveAttention(64, heads=2, **where),
    "ConditionalRelation": lambda **where: vrkernels.nn.ConditionalRelation(32, 5, gated=True, **where),
    "sequential": lambda **where: vrkernels.nn.ConditionalRelation(64, 4, form="sequential", **where),
    "DenseGATv2": lambda **where: vrkernels.nn.DenseGATv2(32, 32, heads=2, residual=True, **where),
    "GATv2Conv": lambda **where: vrkernels.nn.GATv2Conv(32, 32, 2, edge_dim=8, bias=False, **where),
    "LOGUnit": lambda **where: vrkernels.nn.LOGUnit(64, 2, tied_steps=False, tied_layers=False, **where),
    "LowRankGCN": lambda **where: vrkernels.nn.LowRankGCN(32, 2, **where),
    "RelationalConv": lambda **where: vrkernels.nn.RelationalConv(64, 64, 5, **where),
    "with a query": lambda **where: vrkernels.nn.RelationalConv(
        64, 64, 5, query_dim=9, reduce="pna", **where
    ),
    "SoftPath": lambda **where: vrkernels.nn.SoftPath(64, 2, edge_dim=3, **where),
    "SubsetSampler": lambda **where: vrkernels.nn.SubsetSampler(4, [2], **where),
    "CRN": lambda **where: compat.CRN(32, 5, 5, gating=True, **where),
    "LOGUnits": lambda **where: compat.LOGUnits(CFG, 64, 2, **where),
    "RelationModuleMultiScale": lambda **where: compat.RelationModuleMultiScale(32, 3, 64, **where),
}
DROP_INS = {
    "crn-gated-matrices": {},
    "trn": {},
    "log-units": {},
    "hcrn-action": {"module_dim": 8, "spl_resolution": 1},
    "lognet": {"module_dim": 8},
}


def drop_in(name):
    record = Record(name)
    return record.build(**DROP_INS[name]).eval(), record.inputs()


def linear_layers(model):
    return {name: layer for name, layer in model.named_modules() if isinstance(layer, nn.Linear)}


def test_every_public_module_is_tried():
    public = [getattr(package, name) for package in (vrkernels.nn, compat) for name in package.__all__]
    assert {kind.__name__ for kind in public if hasattr(kind, "forward")} <= BUILDERS.keys()


@pytest.mark.parametrize("name", BUILDERS)
def test_a_module_is_built_on_a_device_in_a_dtype(name):
    state = torch.get_rng_state()
    module = BUILDERS[name](device="meta", dtype=torch.bfloat16)
    assert all(weight.is_meta and weight.dtype == torch.bfloat16 for weight in module.parameters())
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("name", BUILDERS)
@pytest.mark.parametrize("each_part", [False, True])
def test_resetting_draws_every_weight_as_building_does(name, each_part):
    module = BUILDERS[name](device="meta").to_empty(device="cpu")
    for weight in module.parameters():
        weight.detach().fill_(torch.nan)
    for part in module.modules() if each_part else [module]:
        if part is module or hasattr(part, "reset_parameters"):
            part.reset_parameters()
    for key, built in BUILDERS[name]().named_parameters():
        size = module.get_parameter(key).detach().square().mean().sqrt()
        assert_close(size, built.detach().square().mean().sqrt(), rtol=0.3, atol=0, msg=key)


class Doubled(nn.Module):
    """An adapter that, like LoRA's, still shows the weights of the layer that it wraps."""

    def __init__(self, layer):
        super().__init__()
        self.layer = layer
        self.__dict__.update(weight=layer.weight, bias=layer.bias)

    def forward(self, x):
        return 2 * self.layer(x)


def double_by_hook(model, name, layer):
    layer.register_forward_hook(lambda _, __, out: 2 * out)


def double_by_global_hook(model, name, layer):
    return nn.modules.module.register_module_forward_hook(lambda m, _, out: 2 * out if m is layer else None)


def double_by_pruning(model, name, layer):
    for key, weight in list(layer.named_parameters()):
        prune.identity(layer, key)
        getattr(layer, f"{key}_mask").copy_(torch.full_like(weight, 2))


def double_by_adapter(model, name, layer):
    model.set_submodule(name, Doubled(layer))


def double_by_patch(model, name, layer):
    layer.forward = lambda x, real=layer.forward: 2 * real(x)


def double_by_parametrization(model, name, layer):
    class Twice(nn.Module):
        def forward(self, weight):
            return 2 * weight

    for key in ("weight", "bias") if layer.bias is not None else ("weight",):
        parametrize.register_parametrization(layer, key, Twice())


WAYS = [
    double_by_hook,
    double_by_global_hook,
    double_by_pruning,
    double_by_adapter,
    double_by_patch,
    double_by_parametrization,
]


def assert_doubling_works_or_raises(original, call, way):
    """Returns the layers that refused."""
    refused = []
    for name in linear_layers(original):
        model, expected = copy.deepcopy(original), copy.deepcopy(original)
        layer = linear_layers(expected)[name]
        for weight in filter(torch.is_tensor, (layer.weight, layer.bias)):
            weight.detach().mul_(2)
        try:
            handle = way(model, name, linear_layers(model)[name])
        except (RuntimeError, AttributeError, ValueError):
            refused.append(name)
            continue
        try:
            assert_close(call(model), call(expected), msg=name)
        finally:
            if handle:
                handle.remove()
    return refused


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("options", [{}, {"form": "released"}, {"graph_memory": False}], ids=str)
def test_every_layer_of_a_log_unit_can_be_changed(options, way):
    unit = vrkernels.nn.LOGUnit(6, 2, layers=1, dtype=torch.float64, **options).eval()
    for weight in unit.parameters():
        nn.init.normal_(weight, std=0.4)
    words, objects = torch.randn(2, 2, 4, 6, dtype=torch.float64)
    mask = torch.arange(4) < torch.tensor([[4], [2]])

    def call(model):
        return model(words, words[:, 0], objects, word_mask=mask, object_mask=mask)

    assert assert_doubling_works_or_raises(unit, call, way) == []


@pytest.mark.parametrize("way", WAYS)
def test_every_layer_of_a_relational_conv_can_be_changed(way):
    layer = vrkernels.nn.RelationalConv(4, 3, 2, query_dim=5)
    x = torch.randn(2, 6, 4)
    inputs = x, typed_graph(6, 20, 2), x, torch.randn(2, 5)
    assert assert_doubling_works_or_raises(layer, lambda model: model(*inputs), way) == []


@pytest.mark.parametrize("way", [double_by_hook, double_by_pruning, double_by_adapter, double_by_patch])
@pytest.mark.parametrize("name", DROP_INS)
def test_a_drop_ins_layer_is_changed_or_refuses(name, way):
    model, inputs = drop_in(name)
    if way is double_by_pruning:  # a stand-in lists no parameters, so name one

        def way(model, path, layer):
            prune.remove(prune.identity(layer, "weight"), "weight")
            double_by_pruning(model, path, layer)

    refused = assert_doubling_works_or_raises(model, lambda each: as_tensor(each(*inputs)), way)
    assert refused == [path for path, layer in linear_layers(model).items() if not list(layer.parameters())]


def by_children(model, change):
    change(model)
    for child in model.children():
        by_children(child, change)


@pytest.mark.parametrize("name", DROP_INS)
@pytest.mark.parametrize("visit", [nn.Module.apply, by_children, lambda m, f: list(map(f, m.modules()))])
def test_initialising_each_linear_layer_reaches_all_of_the_releases(name, visit):
    original, _ = drop_in(name)
    model = pickle.loads(pickle.dumps(original))
    visit(nn.Sequential(model), lambda m: isinstance(m, nn.Linear) and nn.init.constant_(m.weight, 0.25))
    matrices = {key: value for key, value in model.state_dict().items() if value.dim() == 2}
    missed = [key for key, value in matrices.items() if not value.eq(0.25).all()]
    of_other_layers = ("encoder.", "encoder_embed.", "gcn_block.", "initial_memory")
    assert missed == [key for key in matrices if any(part in key for part in of_other_layers)]
    assert not any(value.eq(0.25).any() for value in original.state_dict().values())


def test_stand_ins_refuse_by_name_and_leave_the_model_as_it_was():
    crn = compat.CRN(4, 4, 4)
    children = dict(crn.named_children())["k_objects_fusion"]
    keys = list(crn.state_dict())
    for layer in (crn.k_objects_fusion[1], linear_layers(crn)["k_objects_fusion.1"]):
        with pytest.raises(RuntimeError, match=r"k_objects_fusion\.1 is fused into CRN"):
            prune.l1_unstructured(layer, "weight", 0.5)
    with pytest.raises(AttributeError, match=r"k_objects_fusion\.1 cannot be replaced"):
        children._modules["1"] = nn.Linear(8, 4)
    assert list(crn.state_dict()) == keys


def test_stand_ins_neither_keep_a_model_alive_nor_stop_data_parallel():
    crn = compat.CRN(4, 4, 4)
    replicas = {module: module._replicate_for_data_parallel() for module in crn.modules()}
    for module, replica in replicas.items():  # as `torch.nn.parallel.replicate` does, which needs GPUs
        for name, child in module.named_children():
            setattr(replica, name, replicas[child])

    gc.disable()
    try:
        dropped = weakref.ref(compat.CRN(4, 4, 4))
        assert dropped() is None
    finally:
        gc.enable()


def test_a_pruned_drop_in_is_saved_loaded_and_made_permanent():
    (model, inputs), (other, _) = drop_in("log-units"), drop_in("log-units")
    keys = list(model.state_dict())
    for each in (model, other):
        prune.l1_unstructured(each.adj_matrix.concat, "weight", 0.5)
    other.load_state_dict(model.state_dict())
    assert_close(other(*inputs), model(*inputs))
    prune.remove(model.adj_matrix.concat, "weight")
    assert list(model.state_dict()) == keys


def test_a_gradient_hook_on_a_slice_changes_that_slice():
    crn = compat.CRN(4, 4, 4)
    crn.k_objects_fusion[1].weight.register_hook(torch.zeros_like)
    sum(crn(list(torch.randn(4, 2, 4)), torch.randn(2, 4))).sum().backward()
    assert [bool(crn.k_objects_fusion[i].weight.grad.any()) for i in (1, 2)] == [False, True]


@pytest.mark.parametrize("left_on", [None, "adj_matrix", "lang_binding", "rep_refinement"])
def test_each_part_of_log_units_turns_off_its_own_dropout(left_on):
    model, inputs = drop_in("log-units")
    model.train()
    for part in {"adj_matrix", "lang_binding", "rep_refinement"} - {left_on}:
        getattr(model, part).eval()
    assert torch.equal(model(*inputs), model(*inputs)) == (left_on is None)


@given(st.integers(0, 2**31), st.sampled_from([(2, 5), (2, 3, 5)]), st.booleans())
def test_a_projected_key_serves_any_mask(seed, shape, autocast):
    torch.manual_seed(seed)
    attention = vrkernels.nn.AdditiveAttention(4)
    first, second = torch.rand(2, *shape) < 0.4
    query, key = torch.randn(2, 3, 4), torch.randn(2, 5, 4)
    unused = ~(first | second).view(2, -1, 5).any(1)
    key = key.masked_fill(unused[..., None], 1e30 if autocast else torch.nan)

    def results(projected):
        with torch.autocast("cpu", torch.float16, enabled=autocast):
            given = attention.project_key(key, first) if projected else None
            out, _ = attention(query, key, mask=second, projected_key=given)
        return out, torch.autograd.grad(out.sum(), list(attention.parameters()))

    assert_close(results(projected=True), results(projected=False))


def test_nan_shows_in_a_projected_key_that_was_padding():
    attention = vrkernels.nn.AdditiveAttention(4)
    key = torch.tensor([1.0, torch.nan]).view(1, 2, 1).expand(1, 2, 4)
    projected = attention.project_key(key, torch.tensor([[True, False]]))
    assert attention(torch.ones(1, 1, 4), key, torch.ones(1, 2, 4), projected_key=projected)[0].isnan().all()


@pytest.mark.parametrize(
    "rows", [[[[0, 1, 2]]], [[[0, -1, -1]]], [[[-1, 0, 1]]], [[[0]]], [[[0, 1]], [[1, 2]]]]
)
def test_the_sequential_form_refuses_subsets_of_other_sizes(rows):
    unit = vrkernels.nn.ConditionalRelation(4, 4, sizes=[2], form="sequential")
    with pytest.raises((RuntimeError, ValueError), match="subsets must"):
        unit(torch.randn(4, 1, 4), torch.randn(1, 4), torch.tensor(rows))
