"""Each module leaves PyTorch as a program that needs none of our code, at any batch size."""

import io

import pytest
import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map

from tests.support.cases import typed_graph
from vrkernels import nn


def noise(*shape):
    return torch.randn(shape)


def kept(*shape):
    """A mask whose first sample is all padding, and whose second has none."""
    mask = torch.rand(shape) < 0.7
    mask[0] = False
    mask[1:2] = True
    return mask


def relation_inputs(B):
    return {"x": noise(B, 2, 4, 3, 4), "cond": noise(B, 1, 1, 4)}


def attention_inputs(B):
    return {"query": noise(B, 3, 4), "key": noise(B, 5, 4), "gate": noise(B, 5), "mask": kept(B, 3, 5)}


def path_inputs(B):
    ends = {"source": noise(B, 3, 5, 4), "target": noise(B, 3, 5, 4), "edges": noise(B, 5, 5, 2)}
    return {"start": noise(B, 5).softmax(1), **ends, "mask": kept(B, 5), "edge_mask": kept(B, 5, 5)}


def log_inputs(B):
    tensors = {"words": noise(B, 5, 4), "question": noise(B, 4), "objects": noise(B, 3, 4)}
    return tensors | {"word_mask": kept(B, 5), "object_mask": kept(B, 3)}


class OnOneGraph(torch.nn.Module):
    """The graph becomes a constant of the program."""

    def __init__(self):
        super().__init__()
        self.graph = typed_graph(5, 12, 3)
        self.layer = nn.RelationalConv(4, 3, 3, query_dim=2, reduce="pna")

    def forward(self, x, query):
        return self.layer(x, self.graph, x, query)


def sparse_inputs(B):
    """The nodes and the edges both take the batch's size."""
    return {"x": noise(B, 4), "edges": torch.randint(B, (B, 2)), "edge_attr": noise(B, 2)}


class OnListedEdges(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.GATv2Conv(4, 3, heads=2, edge_dim=2)

    def forward(self, x, edges, edge_attr):
        return self.layer(x, edges.T, edge_attr)


# A module, and its inputs for a batch size. The CRN holds a sampler, and the LOG unit a GCN.
MODULES = {
    "relation": (
        lambda: nn.ConditionalRelation(4, 4, t=5, form="multiplicative", gated=True),
        relation_inputs,
    ),
    "sequential relation": (
        lambda: nn.ConditionalRelation(4, 4, sizes=[3], t=2, form="sequential"),
        relation_inputs,
    ),
    "attention": (lambda: nn.AdditiveAttention(4, heads=2, activation="relu", dropout=0.5), attention_inputs),
    "gat": (
        lambda: nn.DenseGATv2(4, 3, heads=2, dropout=0.5),
        lambda B: {"x": noise(B, 5, 4), "adj": kept(B, 5, 5).float(), "mask": kept(B, 5)},
    ),
    "path": (lambda: nn.SoftPath(4, 3, edge_dim=2, norm=["softmax", "sigmoid", "noisy_or"]), path_inputs),
    "log unit": (lambda: nn.LOGUnit(4, 1, layers=1), log_inputs),
    "listed edges": (OnListedEdges, sparse_inputs),
    "typed edges": (OnOneGraph, lambda B: {"x": noise(B, 5, 4), "query": noise(B, 2)}),
}


class Together(torch.nn.Module):
    """One export serves all, as much of its cost is fixed."""

    def __init__(self):
        super().__init__()
        self.parts = torch.nn.ModuleDict({name: build() for name, (build, _) in MODULES.items()})

    def forward(self, inputs):
        return {name: part(**inputs[name]) for name, part in self.parts.items()}


def all_inputs(B):
    return {name: draw(B) for name, (_, draw) in MODULES.items()}


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return Together().eval()


@pytest.fixture(scope="module")
def program(model):
    example = all_inputs(2)
    batch = torch.export.Dim("batch")
    return torch.export.export(model, (example,), dynamic_shapes=(tree_map(lambda _: {0: batch}, example),))


def test_every_module_is_covered(model):
    public = {getattr(nn, name) for name in nn.__all__} - {nn.LOGOutput}
    assert public <= {type(module) for module in model.modules()}


@pytest.mark.slow
def test_the_program_has_only_pytorchs_operators_and_takes_any_batch(model, program):
    assert [node.target for node in program.graph.nodes if "vrkernels" in str(node.target)] == []
    torch.export.save(program, io.BytesIO())
    run = program.module()
    for B in (1, 5):
        inputs = all_inputs(B)
        assert_close(run(inputs), model(inputs))


@pytest.mark.slow
def test_onnx_runtime_gives_the_same_at_another_batch(model, program):
    onnxruntime = pytest.importorskip("onnxruntime")
    exported = torch.onnx.export(program, optimize=False, verbose=False)
    session = onnxruntime.InferenceSession(exported.model_proto.SerializeToString())
    for B in (1, 5):
        inputs = all_inputs(B)
        feed = {
            slot.name: x.numpy() for slot, x in zip(session.get_inputs(), tree_leaves(inputs), strict=True)
        }
        assert_close([torch.from_numpy(out) for out in session.run(None, feed)], tree_leaves(model(inputs)))
