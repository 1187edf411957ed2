"""The paper's baselines, which follow no path: the question alone, or with all the nodes."""

import torch
from torch import Tensor, nn

from .answers import Prediction, node_points
from .config import PathConfig
from .encoders import QuestionEncoder
from .graph import GraphBuilder
from .inputs import GraphBatch
from .schema import Schema

_HIDDEN = 128
_GRID = 7  # the question-only model points on COG's official grid


class Baseline(nn.Module):
    def __init__(self, config: PathConfig, schema: Schema) -> None:
        super().__init__()
        self.builder = GraphBuilder(config, schema)
        self.reader = QuestionEncoder(config, len(schema.words))
        self.question = nn.Linear(self.reader.question_dim, _HIDDEN)
        sees_nodes = config.reasoning == "nodes" and not config.question_only
        chooses = "choice" in config.heads
        self.node = nn.Linear(self.builder.node_dim, _HIDDEN) if sees_nodes else None
        self.joint = nn.Sequential(nn.Linear(_HIDDEN, _HIDDEN), nn.ReLU()) if sees_nodes else nn.Identity()
        outputs = _HIDDEN if chooses else len(schema.answers)
        self.mlp = nn.Sequential(nn.Linear(_HIDDEN, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, outputs))
        self.option = nn.Linear(len(schema.values), _HIDDEN, bias=False) if chooses else None
        self.place = nn.Linear(_HIDDEN, 1 if sees_nodes else _GRID**2) if "point" in config.heads else None

    def forward(self, batch: GraphBatch) -> Prediction:
        summary = self.question(self.reader(batch.words)[1])
        if self.node is not None:
            nodes = self.node(self.builder.nodes(batch)[0][:, : batch.mask.shape[1]])
            joint = self.joint(nodes * summary[:, None]) * batch.mask[..., None]
            summary = summary + joint.sum(1)
        words: Tensor = self.mlp(summary)
        if self.option is not None:
            words = (self.option(batch.options) @ words[..., None])[..., 0]
            words = words.masked_fill(~batch.option_mask, -torch.inf)

        places = words[:, :0]
        points = batch.positions[:, :0]
        if self.place is not None and self.node is not None:
            places = self.place(joint)[..., 0].masked_fill(~batch.mask, -torch.inf)
            points = node_points(batch.positions, batch.mask)
        elif self.place is not None:
            axis = torch.linspace(0, 1, _GRID, device=words.device)
            places = self.place(summary)
            points = torch.cartesian_prod(axis, axis).expand(words.shape[0], -1, -1)
        chances = torch.cat([words, places], 1).float().softmax(1)
        return Prediction(chances[:, : words.shape[1]], chances[:, words.shape[1] :], points)
