"""LOGNet, MAC and UpDn behind one interface: `backbone(text, objects, mask)` gives a `Reasoning`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torch import Tensor, nn

from vrkernels.nn import LOGUnit
from vrkernels.nn.init import linear
from vrkernels.ops.masking import keep_rows, masked_softmax

from ..layers.mac import Mac, Reasoning
from ..layers.text import Text

if TYPE_CHECKING:
    from .config import ImageConfig

_LOG_SETTINGS = (
    *("form", "rank", "heads", "layers", "tied_layers", "tied_steps", "dropout"),
    *("graph_memory", "graph_language", "binding", "binding_memory"),
)


class LogNet(nn.Module):
    """The Language-binding Object Graph Network's reasoning: `vrkernels.nn.LOGUnit`, as a backbone."""

    def __init__(self, config: ImageConfig) -> None:
        super().__init__()
        settings = {name: getattr(config, name) for name in _LOG_SETTINGS}
        self.unit = LOGUnit(config.dim, config.hops, **settings)

    def forward(self, text: Text, objects: Tensor, mask: Tensor | None = None) -> Reasoning:
        out = self.unit(text.words, text.summary, objects, word_mask=text.mask, object_mask=mask)
        return Reasoning(
            out.memory, out.word_attention.flatten(1, 2), out.object_attention, out.factor, out.binding
        )


def _relu_layer(dim: int, dropout: float) -> nn.Module:
    return nn.Sequential(nn.Dropout(dropout), linear(dim, dim), nn.ReLU())


class UpDn(nn.Module):
    """Top-down attention (Anderson et al., CVPR 2018), led by attention over the words (Eqs. 7.2, 7.3)."""

    def __init__(self, dim: int, dropout: float) -> None:
        super().__init__()
        self.word_probe = linear(dim, dim)
        self.score = linear(dim, 1, bias=False)
        self.key = _relu_layer(dim, dropout)
        self.query = _relu_layer(dim, dropout)
        self.question = _relu_layer(dim, dropout)
        self.image = _relu_layer(dim, dropout)

    def forward(self, text: Text, objects: Tensor, mask: Tensor | None = None) -> Reasoning:
        words = keep_rows(text.words, text.mask)
        objects = keep_rows(objects, mask)
        word_scores = (words @ self.word_probe(text.summary)[..., None])[..., 0]
        on_words = masked_softmax(word_scores, text.mask)[:, None]
        control = (on_words @ words)[:, 0] + text.summary
        query = self.query(control)[:, None]
        on_objects = masked_softmax(self.score(self.key(objects) * query)[..., 0], mask)[:, None]
        seen = (on_objects @ objects)[:, 0]
        return Reasoning(self.question(control) * self.image(seen), on_words, on_objects)


def build_backbone(config: ImageConfig) -> nn.Module:
    """The reasoner that `config.backbone` names."""
    if config.backbone == "mac":
        return Mac(config.dim, config.hops, config.read, config.dropout)
    return LogNet(config) if config.backbone == "lognet" else UpDn(config.dim, config.dropout)
