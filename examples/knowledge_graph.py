"""Multi-hop questions on a knowledge graph, with `propagate_sparse`.

A question such as "entity 7's parent's rival's mentor" names an entity and three relations. The model
is told only the answers, and learns from them which kind of edge each word means.
"""

import argparse
import time

import torch
from torch import Tensor, nn

import vrkernels

WORDS = ("parent", "rival", "mentor", "employer", "neighbour", "heir")
ENTITIES = 300
HOPS = 3


class Walker(nn.Module):
    def __init__(self, facts: Tensor) -> None:
        """`facts[entity, relation]` is another entity."""
        super().__init__()
        self.meaning = nn.Embedding(len(WORDS), len(WORDS))  # a word's logit for each kind of edge
        nn.init.zeros_(self.meaning.weight)
        self.edges = torch.stack([torch.arange(ENTITIES).repeat_interleave(len(WORDS)), facts.flatten()])

    def forward(self, subjects: Tensor, words: Tensor) -> Tensor:
        """`[B]` and `[B, hops]` give each entity's probability, `[B, entities]`."""
        # Each question walks its own copy of the graph, as in PyTorch Geometric's batches.
        offsets = torch.arange(len(subjects))[:, None] * ENTITIES
        edge_index = (self.edges[:, None] + offsets).flatten(1)
        start = nn.functional.one_hot(subjects, ENTITIES).flatten().float()
        logits = self.meaning(words.T)[:, :, None].expand(-1, -1, ENTITIES, -1).flatten(1)  # [hops, edges]
        return vrkernels.propagate_sparse(start, edge_index, logits)[-1].view(-1, ENTITIES)


def questions(facts: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Subjects, words and answers."""
    subjects = answers = torch.randint(ENTITIES, (count,))
    words = torch.randint(len(WORDS), (count, HOPS))
    for relation in words.T:
        answers = facts[answers, relation]
    return subjects, words, answers


def train(steps: int) -> float:
    """Returns the accuracy on new questions."""
    torch.manual_seed(0)
    facts = torch.randint(ENTITIES, (ENTITIES, len(WORDS)))
    model = Walker(facts)
    optimizer = torch.optim.Adam(model.parameters(), 0.1)
    for _ in range(steps):
        subjects, words, answers = questions(facts, 64)
        optimizer.zero_grad()
        nn.functional.nll_loss((model(subjects, words) + 1e-9).log(), answers).backward()
        optimizer.step()
    subjects, words, answers = questions(facts, 200)
    with torch.no_grad():
        return (model(subjects, words).argmax(1) == answers).float().mean().item()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=40)
    steps = parser.parse_args().steps
    for backend in ("auto", "reference"):
        with vrkernels.use_backend(backend):
            train(1)  # warms up
            start = time.perf_counter()
            accuracy = train(steps)
        print(f"{backend:9}  accuracy {accuracy:.1%}  in {time.perf_counter() - start:.2f} s")
