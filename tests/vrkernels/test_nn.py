import pytest
import torch
import torch.nn.functional as F

import vrkernels
from vrkernels import nn


@pytest.mark.parametrize("conditions", [0, 1, 2])
@pytest.mark.parametrize("form", ["additive", "multiplicative", "sequential", "sequential-additive"])
def test_relation_forms_train_and_evaluate_repeatably(form, conditions):
    unit = nn.ConditionalRelation(8, 6, t=2, form=form, conditions=conditions)
    x, cond = torch.randn(3, 2, 6, 4, 8), torch.randn(3, 1, conditions, 8)
    out = unit(x, cond)
    assert out.shape == (3, 2, 4, 4, 8)
    assert not torch.equal(out, unit(x, cond))
    out.square().sum().backward()
    assert all(parameter.grad.any() for parameter in unit.parameters())
    state = torch.get_rng_state()
    torch.testing.assert_close(unit.eval()(x, cond)[1:], unit(x[1:], cond[1:]))
    assert torch.equal(state, torch.get_rng_state())


def test_the_sequential_form_reads_members_in_order():
    unit = nn.ConditionalRelation(4, 4, sizes=[3], t=3, form="sequential")
    x, cond = torch.randn(4, 1, 4), torch.randn(1, 4)
    rows = [[0, 1, 3], [1, 2, 3]]
    sequences = [torch.cat([x[r, 0], x[r, 0] * cond, cond.expand(3, 4)], 1) for r in rows]
    expected = sum(unit.encoders[0](sequence)[0].amax(0) for sequence in sequences) / 2
    torch.testing.assert_close(unit(x, cond, torch.tensor([[*rows, [-1] * 3]]))[0, 0], expected)


def log_inputs(B=2, S=5, N=4, dim=8):
    return torch.randn(B, S, dim), torch.randn(B, dim), torch.randn(B, N, dim)


LOG_OPTIONS = [
    {},
    {"form": "released"},
    {"rank": 3, "heads": 1, "tied_layers": False, "tied_steps": False},
    *({part: False} for part in ("graph_memory", "graph_language", "binding", "binding_memory")),
]


@pytest.mark.parametrize("options", LOG_OPTIONS, ids=str)
def test_log_unit_ignores_padding_and_trains_every_weight(options):
    unit = nn.LOGUnit(8, 3, layers=2, **options).eval()
    words, question, objects = log_inputs()
    padded_words, padded_objects = (F.pad(t, (0, 0, 0, 2), value=torch.nan) for t in (words, objects))
    masks = {"word_mask": ~padded_words[..., 0].isnan(), "object_mask": ~padded_objects[..., 0].isnan()}
    out = unit(padded_words, question, padded_objects, **masks)
    with vrkernels.use_backend("reference"):
        torch.testing.assert_close(out.memory, unit(words, question, objects).memory)
    torch.testing.assert_close(out.object_attention[..., :4].sum(-1), torch.ones(2, 3))
    out.memory.sum().backward()
    assert all(p.grad.isfinite().all() for p in unit.parameters() if p.requires_grad)


def test_the_thesis_log_step_follows_its_equations():
    unit = nn.LOGUnit(8, 1, rank=2, heads=3, layers=2).eval()
    for parameter in unit.parameters():
        parameter.data.normal_(std=0.4)
    (words,), (question,), (objects,) = inputs = log_inputs(B=1)
    control, cell, memory = unit.control, unit.cells[0], unit.initial_memory[0]
    query = control.step_weight[0] @ question + control.step_bias[0]
    probe = control.join(torch.cat([query, query]))
    controls = [((words * probe) @ head).softmax(0) @ words for head in control.heads[0]]
    modulated = torch.cat([objects, memory * objects], 1)
    nodes, queries = cell.graph.join(modulated), cell.queries.join(modulated)
    factor = cell.factor(nodes * sum(controls)).softmax(0)
    attention, gate = cell.binding.attention, cell.binding.gate(cell.binding.gate_hidden(words))
    hidden = (attention.query_proj(queries)[:, None] + attention.key_proj(words)).tanh()
    bound = (hidden @ attention.weight[0]).softmax(1) @ (gate.sigmoid() * words)
    x = cell.binding.update(torch.cat([nodes, bound], 1))
    for _ in range(2):
        x = F.elu(x + F.elu(factor @ factor.T @ x @ cell.gcn.w1.T + cell.gcn.b1) @ cell.gcn.w2.T)
    expected = cell.memory(torch.cat([memory, cell.readout(x)[:, 0].softmax(0) @ x]))
    torch.testing.assert_close(unit(*inputs).memory[0], expected)


@pytest.mark.parametrize("tied", [False, True])
def test_soft_path_keeps_softmax_mass(tied):
    walk = nn.SoftPath(8, 3, edge_dim=2, tied=tied)
    ends = torch.randn(2, 2, 3, 5, 8)
    path = walk(torch.randn(2, 5).softmax(1), *ends, torch.randn(2, 5, 5, 2))
    torch.testing.assert_close(path.sum(-1), torch.ones(2, 4))
    assert len(walk.weight) == (1 if tied else 3)


@pytest.mark.slow
def test_modules_trace_as_one_graph_in_training():
    log, relation = nn.LOGUnit(8, 2, layers=1), nn.ConditionalRelation(8, 4, gated=True)

    def both(words, question, objects):
        return relation(objects[:, :, None], log(words, question, objects).memory[:, None])

    torch.compiler.reset()
    inputs, outs = log_inputs(), []
    for forward in (both, torch.compile(both, fullgraph=True, backend="aot_eager")):
        torch.manual_seed(1)
        outs.append(forward(*inputs))
    torch.testing.assert_close(*outs)


@pytest.mark.parametrize(
    ("build", "name"),
    [
        (lambda: nn.ConditionalRelation(8, 4, form="dual"), "form"),
        (lambda: nn.ConditionalRelation(8, 4)(torch.ones(5, 1, 8), torch.ones(1, 8)), "num_objects"),
        (lambda: nn.LOGUnit(8, form="released", heads=3), "heads"),
        (lambda: nn.LOGUnit(8)(*log_inputs(dim=6)), "words"),
        (lambda: nn.LowRankGCN(8, 2, dropout=2), "dropout"),
        (lambda: nn.SoftPath(8, 2, norm=["softmax"]), "norm"),
    ],
)
def test_wrong_arguments_are_named(build, name):
    with pytest.raises(ValueError, match=name):
        build()
