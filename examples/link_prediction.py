"""Trains a small NBFNet to predict a knowledge graph's missing links, and reports filtered MRR and Hits@10.

The folder holds train.txt, valid.txt and test.txt, with one `head relation tail` a line. The model has
no weight for any entity, so `--test-folder` may name a graph of other entities and the same relations.
"""

import argparse
import codecs
import csv
import statistics
import time
import unicodedata
from collections import defaultdict
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import vrkernels

SPLITS = ("train", "valid", "test")
SEPARATORS = ("\t", ",", ";", "|", " ")
# What a header may call the three columns.
COLUMN_NAMES = (
    {"head", "subject", "source", "from", "h", "s"},
    {"relation", "predicate", "type", "rel", "r", "p"},
    {"tail", "object", "target", "to", "t", "o"},
)


def cells_of(line: str, separator: str) -> list[str]:
    """Without the empty ones that a spreadsheet leaves at either end."""
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:  # its quotes are part of a name
        cells = line.split(separator)
    cells = [cell.strip() for cell in cells]
    filled = [place for place, cell in enumerate(cells) if cell]
    return cells[filled[0] : filled[-1] + 1] if filled else []


def read_triples(path: Path) -> list[list[str]]:
    data = path.read_bytes()
    try:
        text = data.decode(
            "utf-16" if data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig"
        )
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 (byte {error.start}); save it in that encoding") from None
    lines = unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ").splitlines()
    separator = max(SEPARATORS, key=lambda each: sum(len(cells_of(line, each)) == 3 for line in lines[:100]))
    triples = []
    for number, line in enumerate(lines, 1):
        cells = cells_of(line, separator)
        if len(cells) == 3 and all(cells):
            triples.append(cells)
        elif cells and not line.startswith("#"):
            raise ValueError(
                f"{path}, line {number}: expected a head, a relation and a tail, not {line[:80]!r}"
            )
    first = [cell.lower() for cell in triples[0]] if triples else []
    order = [place for names in COLUMN_NAMES for place, cell in enumerate(first) if cell in names]
    if len(order) == 3 and all(names.intersection(first) for names in COLUMN_NAMES):
        triples = [[triple[place] for place in order] for triple in triples[1:]]
    if not triples:
        raise ValueError(f"{path} holds no triple")
    return triples


class KnowledgeGraph:
    """A folder's facts. Each split is `[facts, 3]`: heads, relations and tails, with all inverses last."""

    def __init__(self, folder: Path, device: torch.device, relations: dict[str, int] | None = None) -> None:
        for split in SPLITS:
            if not (folder / f"{split}.txt").is_file():
                others = " or ".join(sorted(str(path.parent) for path in folder.glob("*/train.txt")))
                raise ValueError(f"{folder} has no {split}.txt" + (f"; try {others}" if others else ""))
        named = {split: read_triples(folder / f"{split}.txt") for split in SPLITS}
        triples = [triple for split in SPLITS for triple in named[split]]
        entities = sorted({name for head, _, tail in triples for name in (head, tail)})
        kinds = sorted({kind for _, kind, _ in triples})
        self.relations = relations or {kind: number for number, kind in enumerate(kinds)}
        if unknown := [kind for kind in kinds if kind not in self.relations]:
            raise ValueError(f"{folder} has the relation {unknown[0]!r}, which the training folder lacks")
        self.nodes = len(entities)
        self.splits = {}
        # The tails of each (head, relation): in the training graph, and in any split.
        self.given: dict[tuple[int, int], list[int]] = defaultdict(list)
        self.known: dict[tuple[int, int], list[int]] = defaultdict(list)
        node = {name: number for number, name in enumerate(entities)}
        for split in SPLITS:
            # A repeated fact would stay in the graph when it is hidden, and give the answer away.
            facts = sorted(
                {(node[head], self.relations[kind], node[tail]) for head, kind, tail in named[split]}
            )
            facts += [(tail, kind + len(self.relations), head) for head, kind, tail in facts]
            self.splits[split] = torch.tensor(facts, device=device)
            for head, kind, tail in facts:
                self.known[head, kind].append(tail)
                if split == "train":
                    self.given[head, kind].append(tail)

    def graph(self, hidden: Tensor | None = None) -> vrkernels.RelationGraph:
        """The training facts, without those at the places `hidden` and their inverses."""
        facts = self.splits["train"]
        if hidden is not None:
            kept = torch.ones(len(facts) // 2, dtype=torch.bool, device=facts.device)
            kept[hidden % len(kept)] = False
            facts = facts[kept.repeat(2)]
        return vrkernels.RelationGraph(facts[:, ::2].T, facts[:, 1], self.nodes, 2 * len(self.relations))


class NBFNet(nn.Module):
    def __init__(self, relations: int, dim: int, layers: int, reduce: str) -> None:
        super().__init__()
        self.query = nn.Embedding(relations, dim)
        self.layers = nn.ModuleList(
            vrkernels.nn.RelationalConv(dim, dim, relations, query_dim=dim, reduce=reduce)
            for _ in range(layers)
        )
        self.score = nn.Sequential(nn.Linear(2 * dim, dim), nn.ReLU(), nn.Linear(dim, 1))

    def forward(self, graph: vrkernels.RelationGraph, heads: Tensor, relations: Tensor) -> Tensor:
        """Each node's score as the tail, `[B, N]`."""
        query = self.query(relations)
        boundary = query.new_zeros(len(heads), graph.num_nodes, query.shape[1])
        boundary[torch.arange(len(heads)), heads] = query
        x = boundary
        for layer in self.layers:
            x = x + layer(x, graph, boundary, query)
        return self.score(torch.cat([x, query[:, None].expand_as(x)], -1)).squeeze(-1)


def filtered(scores: Tensor, facts: Tensor, tails: dict[tuple[int, int], list[int]]) -> Tensor:
    """Other right answers do not compete with a fact's own tail."""
    is_other = torch.zeros(scores.shape, dtype=torch.bool)
    for row, (head, kind, tail) in enumerate(facts.tolist()):
        is_other[row, tails[head, kind]] = True
        is_other[row, tail] = False
    return scores.masked_fill(is_other.to(scores.device), -torch.inf)


def backpropagate(model: NBFNet, data: KnowledgeGraph, batch: int) -> float:
    """The batch's own edges are hidden, so each step prepares a graph."""
    places = torch.randint(len(data.splits["train"]), (batch,), device=data.splits["train"].device)
    facts = data.splits["train"][places]
    scores = model(data.graph(hidden=places), facts[:, 0], facts[:, 1])
    loss = F.cross_entropy(filtered(scores, facts, data.given), facts[:, 2])
    model.zero_grad()
    loss.backward()
    return loss.item()


@torch.no_grad()
def evaluate(model: NBFNet, data: KnowledgeGraph, split: str, batch: int) -> str:
    """Ranks each fact's tail, and its head, among all entities. A tie counts against the model."""
    graph = data.graph()
    ranks = []
    for facts in data.splits[split].split(batch):
        scores = filtered(model(graph, facts[:, 0], facts[:, 1]), facts, data.known)
        ranks.append(data.nodes - (scores < scores.gather(1, facts[:, 2:])).sum(1))
    rank = torch.cat(ranks).float()
    return f"MRR {rank.reciprocal().mean():.3f}  Hits@10 {rank.le(10).float().mean():.3f}"


def train(model: NBFNet, data: KnowledgeGraph, steps: int, batch: int) -> None:
    optimizer = torch.optim.Adam(model.parameters(), 0.005)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
    losses = []
    began = time.perf_counter()
    for step in range(1, steps + 1):
        losses.append(backpropagate(model, data, batch))
        optimizer.step()
        schedule.step()
        if step % 50 == 0 or step == steps:
            seconds = time.perf_counter() - began
            print(f"step {step}  loss {statistics.mean(losses[-50:]):.3f}  {seconds:.0f} s", flush=True)


def compare_backends(model: NBFNet, data: KnowledgeGraph, batch: int) -> None:
    """They take turns, so that a busy moment costs both alike."""
    seconds: dict[str, list[float]] = {"auto": [], "reference": []}
    for _ in range(7):
        for backend, times in seconds.items():
            with vrkernels.use_backend(backend):
                began = time.perf_counter()
                backpropagate(model, data, batch)
                times.append(time.perf_counter() - began)
    for backend, times in seconds.items():
        print(f"{backend:10}{1000 * statistics.median(times):.0f} ms a step")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folder", type=Path)
    add("--test-folder", type=Path, help="also answer this folder's test.txt, on the graph of its train.txt")
    sizes = {"steps": 300, "batch": 16, "dim": 32, "layers": 4}
    for name, default in sizes.items():
        add(f"--{name}", type=int, default=default, help="default: %(default)s")
    add("--reduce", choices=("sum", "mean", "max", "min", "pna"), default="sum")
    add("--device", type=torch.device, default="cuda" if torch.cuda.is_available() else "cpu")
    add("--compare", action="store_true", help="also time a step on the reference, which needs more memory")
    options = parser.parse_args()
    for name in sizes:
        if getattr(options, name) < 1:
            parser.error(f"--{name} must be at least 1")
    try:
        data = KnowledgeGraph(options.folder, options.device)
        other = options.test_folder and KnowledgeGraph(options.test_folder, options.device, data.relations)
    except (OSError, ValueError) as error:
        raise SystemExit(str(error)) from None
    facts = len(data.splits["train"]) // 2
    print(f"{data.nodes:,} entities, {len(data.relations):,} relations, {facts:,} training facts")

    torch.manual_seed(0)
    model = NBFNet(2 * len(data.relations), options.dim, options.layers, options.reduce).to(options.device)
    train(model, data, options.steps, options.batch)
    for split in SPLITS[1:]:
        print(f"{split:10}{evaluate(model, data, split, options.batch)}")
    if other:
        print(f"{'other':10}{evaluate(model, other, 'test', options.batch)}")
    if options.compare:
        compare_backends(model, data, options.batch)


if __name__ == "__main__":
    main()
