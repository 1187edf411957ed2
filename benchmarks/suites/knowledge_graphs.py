"""`propagate_relations` beside PyTorch, torch-scatter if it is installed, and the memory's own speed."""

import importlib.util
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import vrkernels
from vrkernels import RelationGraph
from vrkernels.bench import forms, measure, runner
from vrkernels.bench.cases import CASES, Case, build_case, seeded
from vrkernels.bench.graph_cases import relations_case

from . import Bench, Rows

OPERATOR = "propagate_relations"
GRAPH_CASES = [name for name in CASES if name.startswith("kg-")]
WALK_STEPS = 3
_HOPELESS = 2  # a form whose first time is so many times the best rival's is not timed again


def _by_scatter(x: Tensor, relation: Tensor, graph: RelationGraph, **_: Any) -> Tensor:
    from torch_scatter import scatter

    source, target, kind = graph.edges.long()
    return scatter(x.index_select(1, source) * relation.index_select(1, kind), target, 1, dim_size=x.shape[1])


def _by_segments(x: Tensor, relation: Tensor, graph: RelationGraph, **_: Any) -> Tensor:
    """It is given the edges already sorted by their target."""
    from torch_scatter import segment_csr

    source, kind = graph.by_target.edges[:2].long()
    sent = x.index_select(1, source) * relation.index_select(1, kind)
    return segment_csr(sent, graph.by_target.offsets.long()[None])


PEERS: dict[str, forms.Operator] = {"scatter": _by_scatter, "segment_csr": _by_segments}


def _on_one_thread(step: measure.Step) -> measure.Step:
    def alone() -> None:
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            step()
        finally:
            torch.set_num_threads(threads)

    return alone


def _traffic(case: Case) -> measure.Step:
    """Moves what any kernel must, in order and into memory that exists: two passes' states and edges."""
    x, graph = case.arguments["x"].detach(), case.arguments["graph"]
    incoming, out, grad_x = (torch.randn_like(x) for _ in range(3))

    def move() -> None:
        out.copy_(x)
        torch.add(incoming, x, out=grad_x)
        for ordering in (graph.by_target, graph.by_source):
            ordering.edges[:2].max()

    return move


def _preparation(graph: RelationGraph) -> measure.Step:
    """From int64, as callers have their edges."""
    edges = graph.edge_index.long(), graph.edge_type.long()
    return partial(RelationGraph, *edges, graph.num_nodes, graph.num_relations)


def _checked_step(operator: forms.Operator, case: Case) -> tuple[measure.Step, Callable[[], None]]:
    """A training step, and a check that its last results were ours."""
    leaves = list(case.leaves.values())
    incoming = leaves[0].detach().flip(0)
    last: list[Tensor] = []

    def results(form: forms.Operator) -> list[Tensor]:
        out = form(**case.arguments)
        return [out.detach(), *torch.autograd.grad(out, leaves, incoming)]

    def step() -> None:
        last.clear()
        last.extend(results(operator))

    def check() -> None:
        tolerance = 1e-4 if case.dtype == torch.float32 else 0.5  # the peers add in 16 bits
        for theirs, ours in zip(last, results(vrkernels.propagate_relations), strict=True):
            if not (theirs - ours).norm() <= tolerance * ours.norm():
                raise RuntimeError(f"{operator} and our kernel disagree")
        last.clear()

    return step, check


def _first_time(bench: Bench, step: measure.Step, check: Callable[[], None]) -> dict[str, float]:
    seconds, _ = measure.wall_time(step, bench.device)
    check()
    return {"ms": 1e3 * seconds}


def _race(bench: Bench, case: Case) -> dict[str, Any]:
    """Most rivals take seconds, so each is timed once, and only those that might be the fastest go on."""
    rivals = {name: forms.FORMS[name](OPERATOR) for name in ("eager", "tuned", "compiled")}
    once: dict[str, dict[str, float]] = {}
    steps: dict[str, measure.Step] = {}
    has_threads = bench.device.type == "cpu" and torch.get_num_threads() > 1
    for alone in (False, True)[: 1 + has_threads]:
        for name, rival in rivals.items():
            label = f"{name}, 1 thread" if alone else name
            step, check = _checked_step(rival, case)
            steps[label] = _on_one_thread(step) if alone else step
            if name != "eager":  # it compiles, or prepares its matrices
                steps[label]()
            once[label] = _first_time(bench, steps[label], check)
    best = min(timing["ms"] for timing in once.values())
    contenders = {name: step for name, step in steps.items() if once[name]["ms"] < _HOPELESS * best}
    for name, peer in PEERS.items() if importlib.util.find_spec("torch_scatter") else ():
        once[name] = _first_time(bench, *_checked_step(peer, case))

    ours, _ = _checked_step(vrkernels.propagate_relations, case)
    own = {"ours": ours, "ours, 1 thread": _on_one_thread(ours), "traffic": _traffic(case)}
    times = bench.time(own | contenders)
    fastest = min(contenders, key=lambda name: times[name]["ms"])
    return {
        "forms": once | times,
        "fastest": fastest,
        "speedup": times[fastest]["ms"] / times["ours"]["ms"],
        "traffic_share": times["traffic"]["ms"] / times["ours"]["ms"],
    }


def knowledge_graphs(bench: Bench) -> Rows:
    """A training step at the sizes of three public graphs."""
    for name in GRAPH_CASES:
        yield name, _race(bench, build_case(name).to(bench.device, bench.dtype))


def _with_more_edges(case: Case, factor: int) -> Case:
    x, graph = case.arguments["x"], case.arguments["graph"]
    sizes = len(x), graph.num_nodes, factor * graph.num_edges // 2, graph.num_relations // 2
    return seeded(partial(relations_case, *sizes, d=x.shape[2] if x.dim() == 3 else None))


def graph_growth(bench: Bench) -> Rows:
    """A training step and the graph's preparation, and both with ten times the edges."""
    for name in GRAPH_CASES:
        steps: dict[str, measure.Step] = {}
        for factor, suffix in ((1, ""), (10, ", 10x edges")):
            case = _with_more_edges(build_case(name), factor).to(bench.device, bench.dtype)
            steps |= runner.training_steps({f"call{suffix}": vrkernels.propagate_relations}, case)
            steps[f"preparing{suffix}"] = _preparation(case.arguments["graph"])
        yield name, bench.time_and_memory(steps)


def _walk(operator: forms.Operator, start: Tensor, relation: Tensor, graph: RelationGraph) -> measure.Step:
    incoming = torch.randn_like(start)

    def step() -> None:
        mass = start
        for _ in range(WALK_STEPS):
            mass = operator(mass, relation, graph)
        torch.autograd.grad(mass, relation, incoming)

    return step


def one_hot_walk(bench: Bench) -> Rows:
    """Three moves and the relations' gradient: from one node for each sample, and from all nodes."""
    for name in GRAPH_CASES:
        case = build_case(name).to(bench.device, bench.dtype)
        x, relation, graph = (case.arguments[key] for key in ("x", "relation", "graph"))
        x = x.detach()
        is_start = F.one_hot(torch.randint(graph.num_nodes, (len(x),)), graph.num_nodes).to(x)
        starts = {"one-hot": x * is_start.view(*x.shape[:2], *[1] * (x.dim() - 2)), "dense": x}
        ours = vrkernels.propagate_relations
        yield name, bench.time({key: _walk(ours, start, relation, graph) for key, start in starts.items()})
