"""ClipRN+MAC: relations among clips, as the knowledge base of a MAC network (thesis chapter 4)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vrkernels import subset_gather
from vrkernels.nn import SubsetSampler
from vrkernels.nn.init import linear, reset_weights, xavier
from vrkernels.ops.arguments import check_choice

from ..features.text_encoders import text_encoder
from ..layers.habits import Device, WholeModel
from ..layers.mac import Mac
from ..layers.text import Text
from .config import ClipRnConfig, VideoSchema
from .decoder import AnswerDecoder
from .inputs import VideoBatch


class ClipRelations(nn.Module):
    """Eq. 4.5 at each cell of a feature map, with a subset's clips joined in time order."""

    def __init__(self, dim: int, clips: int, t: int) -> None:
        super().__init__()
        sizes = range(min(2, clips), clips + 1)
        self.draws = [min(t, math.comb(clips, size)) for size in sizes]
        self.sampler = SubsetSampler(clips, sizes, max(self.draws))
        self.relate = nn.ModuleList(linear(size * dim, dim) for size in sizes)
        self.aggregate = nn.ModuleList(linear(dim, dim) for _ in sizes)

    def forward(self, clips: Tensor) -> Tensor:
        """`[B, clips, cells, dim]` gives `[B, sizes, cells, dim]`."""
        subsets = self.sampler(clips.device)
        orders = []
        for order, (size, draws) in enumerate(zip(self.sampler.sizes, self.draws, strict=True)):
            rows = subsets[:, order, :draws, :size]
            members = subset_gather(clips, rows).transpose(2, 3).flatten(3)
            related = F.elu(self.relate[order](members))
            drawn = rows[..., :1, None] >= 0  # an empty row is a subset that was left out
            mean = (related * drawn).sum(1) / drawn.sum(1).clamp(min=1)
            orders.append(F.elu(self.aggregate[order](mean)))
        return torch.stack(orders, 1)


class KnowledgeBase(nn.Module):
    """What MAC reasons over: the relations among clips, or a baseline's frames."""

    def __init__(self, config: ClipRnConfig, schema: VideoSchema) -> None:
        super().__init__()
        check_choice("video", config.video, ("cliprn", "trn", "average", "frame"))
        self.kind = config.video
        self.frame_pooling = config.frame_pooling
        dim = config.dim
        self.project = linear(schema.appearance[2], dim)
        if self.kind == "cliprn":
            self.question = linear(dim, dim)
            self.frame = linear(dim, dim)
            self.score = xavier(1, dim)
        if self.kind in ("cliprn", "trn"):
            self.relations = ClipRelations(dim, schema.appearance[0], config.t)

    def reset_parameters(self) -> None:
        reset_weights(*self.parameters(recurse=False))

    def forward(self, appearance: Tensor, question: Tensor) -> Tensor:
        """`[B, cells, dim]`."""
        frames = appearance.reshape(*appearance.shape[:4], -1)  # [B, clips, frames, channels, cells]
        if self.kind == "cliprn":
            clips = self._attended(frames, question)
        elif self.kind == "frame":
            return self.project(self._one_frame(frames.flatten(1, 2)).mT)
        else:
            clips = frames[:, :, frames.shape[2] // 2]
        if self.kind == "average":
            return self.project(clips.mean(1).mT)
        orders = self.relations(self.project(clips.mT))
        # Eq. 4.6 would leave pooled features a single cell, and MAC nothing to attend to.
        return orders.sum(1) if orders.shape[2] > 1 else orders[:, :, 0]

    def _attended(self, frames: Tensor, question: Tensor) -> Tensor:
        """Eqs. 4.2 to 4.4: each clip as the mix of its frames that the question picks.

        The weights sum to one, so the frames are mixed as they are, and the caller projects the mix once.
        """
        if self.frame_pooling == "max":
            pooled = self.project(frames.mT).amax(-2)
        else:
            pooled = self.project(frames.mean(-1))  # a mean commutes with the projection
        probe = (self.question(question) * self.score)[:, None, :, None]
        weights = (self.frame(pooled) @ probe).softmax(2)
        return (weights.mT @ frames.flatten(3))[:, :, 0].unflatten(-1, frames.shape[3:])

    def _one_frame(self, frames: Tensor) -> Tensor:
        batch_size, count = frames.shape[:2]
        if not self.training:
            return frames[:, count // 2]
        chosen = torch.randint(count, (batch_size,), device=frames.device)
        return frames[torch.arange(batch_size, device=frames.device), chosen]


class ClipRnMac(WholeModel):
    """A Clip-based Relation Network, read by Memory, Attention and Composition (MAC) cells."""

    def __init__(
        self,
        config: ClipRnConfig,
        schema: VideoSchema,
        *,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.config = config
        self.schema = schema
        sees = "appearance" in config.inputs
        self.text = text_encoder(config, len(schema.words))
        self.knowledge = KnowledgeBase(config, schema) if sees else None
        reasons = sees and config.reasoning == "mac"
        self.mac = Mac(config.dim, config.mac_steps, config.read, config.dropout) if reasons else None
        reasons_for_each_option = reasons and schema.decoder == "choice"
        self.decoder = AnswerDecoder(config, schema, findings=sees + reasons_for_each_option)
        self.to(device=device, dtype=dtype)

    def clip_sampler(self) -> SubsetSampler | None:
        """That of the relations among clips, if there are any."""
        return next((module for module in self.modules() if isinstance(module, SubsetSampler)), None)

    def forward(self, batch: VideoBatch) -> Tensor:
        """`[B, answers]`, `[B, options]`, or counts `[B, 1]`."""
        question: Text = self.text(batch.question)
        options: Text | None = None if batch.options is None else self.text(batch.options)
        findings = []
        if self.knowledge is not None:
            base = self.knowledge(batch.appearance, question.summary)
            memory = base.mean(1) if self.mac is None else self.mac(question, base).memory
            findings.append(memory[:, None])
            if self.mac is not None and options is not None:  # Eq. 4.17: each option is asked as a question
                batch_size, count = options.summary.shape[:2]
                as_questions = Text(*(part.flatten(0, 1) for part in options))
                memories = self.mac(as_questions, base.repeat_interleave(count, 0)).memory
                findings.append(memories.unflatten(0, (batch_size, count)))
        choices = None if options is None else options.summary
        return self.decoder(findings, question.summary[:, None], choices, batch.option_mask)
