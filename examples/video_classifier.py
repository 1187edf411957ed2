"""A Conditional Relation Network inside a video classifier of one's own.

Each generated video shows a few of eight objects, one to a frame. Its class says whether the two
objects that a query names both appear, so no single frame can tell.
"""

import argparse
import time

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import vrkernels

OBJECTS = 8
FRAMES = 8


class VideoClassifier(nn.Module):
    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.frame_encoder = nn.Linear(OBJECTS, width)  # a real one would be a CNN
        self.query_encoder = nn.Linear(OBJECTS, width)
        self.relation = vrkernels.nn.ConditionalRelation(width, FRAMES, t=2, form="multiplicative")
        self.head = nn.Sequential(nn.Linear(width, width), nn.ELU(), nn.Linear(width, 2))

    def forward(self, frames: Tensor, query: Tensor) -> Tensor:
        objects = self.frame_encoder(frames)[:, :, None]  # [B, frames, 1 row, width]
        condition = self.query_encoder(query)[:, None]  # [B, 1 condition, width]
        relations = self.relation(objects, condition)  # [B, subset sizes, 1 row, width]
        return self.head(relations.amax((1, 2)))


def videos(count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Frames, queries and classes."""
    shown = F.one_hot(torch.randint(OBJECTS, (count, FRAMES)), OBJECTS).float()
    query = F.one_hot(torch.rand(count, OBJECTS).topk(2).indices, OBJECTS).sum(1).float()
    both_appear = (shown.amax(1) * query).sum(1) == 2
    return shown + 0.05 * torch.randn_like(shown), query, both_appear.long()


def train(steps: int) -> float:
    """Returns the accuracy on new videos."""
    torch.manual_seed(0)
    model = VideoClassifier()
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(steps):
        frames, query, classes = videos(128)
        optimizer.zero_grad()
        F.cross_entropy(model(frames, query), classes).backward()
        optimizer.step()
    frames, query, classes = videos(1000)
    with torch.no_grad():
        return (model.eval()(frames, query).argmax(1) == classes).float().mean().item()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    steps = parser.parse_args().steps
    for backend in ("auto", "reference"):
        with vrkernels.use_backend(backend):
            train(1)  # warms up
            start = time.perf_counter()
            accuracy = train(steps)
        print(f"{backend:9}  accuracy {accuracy:.1%}  in {time.perf_counter() - start:.2f} s")
