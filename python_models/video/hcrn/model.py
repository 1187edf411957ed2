"""The Hierarchical Conditional Relation Network: its streams, joined by the answer decoder."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from vrkernels.nn import SubsetSampler

from ...core.tokens import Tokens
from ...features.text_encoders import text_encoder
from ...layers.habits import Device, WholeModel
from ...layers.text import Text
from ..decoder import AnswerDecoder
from ..inputs import VideoBatch
from .baselines import AveragedFrames, PooledSubtitles
from .textual import Segments, TextualStream, segment_places
from .visual import AttentionPool, VisualStream

if TYPE_CHECKING:
    from ..config import HcrnConfig, VideoSchema


class _Reading(NamedTuple):
    """A batch's text, encoded. A second axis is 1, or A where the tensor depends on the option."""

    question: Tensor  # [B, 1 or A, dim]
    options: Tensor | None  # [B, A, dim]
    passage: Text | None = None
    segments: Segments | None = None


class Hcrn(WholeModel):
    """The short and the long form, in the thesis's version or the released one."""

    def __init__(
        self,
        config: HcrnConfig,
        schema: VideoSchema,
        *,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.config = config
        self.schema = schema
        released = config.form == "released"
        chooses = schema.decoder == "choice"
        sees = "visual" in config.streams and not config.question_only
        self.reads = "subtitles" in config.streams and not config.question_only

        self.text: Any = text_encoder(config, len(schema.words), squash=released)
        self.visual = self.pool = self.textual = self.averaged_frames = self.pooled_subtitles = None
        findings = sees + self.reads
        if sees and config.relations:
            self.visual = VisualStream(config, schema)
            self.pool = AttentionPool(config.dim, 1 + (chooses and not released), config.dropout)
            findings += chooses and released  # the release pools under the question and the option apart
        elif sees:
            self.averaged_frames = AveragedFrames(schema.appearance[2], config.dim)
        if self.reads and config.relations:
            self.textual = TextualStream(config, 1 + chooses)
        elif self.reads:
            self.pooled_subtitles = PooledSubtitles(config.dim, 1 + chooses, config.preselect)
        self.decoder = AnswerDecoder(config, schema, findings, deep=not released, normalize=released)
        self.to(device=device, dtype=dtype)

    def forward(self, batch: VideoBatch, see: Callable[[Tensor], Tensor] | None = None) -> Tensor:
        """`[B, answers]`, `[B, options]`, or counts `[B, 1]`.

        `see` takes the visual stream's place: from the question, it gives the rows that are pooled.
        """
        # torch.compile cannot trace an LSTM. Those of text and motion come first, so the rest is one graph.
        reading = self._read(batch)
        motions = [] if self.visual is None or see else self.visual.motion_by_level(batch.motion)

        queries = [reading.question] if reading.options is None else [reading.question, reading.options]
        findings = []
        if self.visual is not None:
            question = reading.question
            rows = see(question) if see else self.visual(batch, motions, question, reading.options)
            findings += self._pooled(rows, queries)
        if self.averaged_frames is not None:
            findings.append(self.averaged_frames(batch.appearance))
        if self.textual is not None:
            findings.append(self.textual(reading.passage, reading.segments, *queries))
        if self.pooled_subtitles is not None:
            findings.append(self.pooled_subtitles(reading.passage, *queries))
        return self.decoder(findings, reading.question, reading.options, batch.option_mask)

    def clip_sampler(self) -> SubsetSampler | None:
        """That of the first CRN whose objects are clips, if there is one."""
        if self.visual is None or "video" not in self.config.level_names:
            return None
        level: Any = self.visual.levels[self.config.level_names.index("video")]
        unit = level.by_motion or level.by_question
        return unit and unit.sampler

    def _pooled(self, rows: Tensor, queries: list[Tensor]) -> list[Tensor]:
        assert self.pool is not None
        if self.config.form == "thesis":
            return [self.pool(rows, *queries)]
        if rows.shape[1] > 1:
            return [self.pool(rows, query) for query in queries]
        # One call, so that the rows are projected once.
        return list(self.pool(rows, torch.cat(queries, 1)).split([query.shape[1] for query in queries], 1))

    def _read(self, batch: VideoBatch) -> _Reading:
        asked = batch.question.grouped(batch.question.ids.shape[0], 1)
        if not self.reads:
            return self._read_queries(asked, batch.options)
        if batch.subtitles is None:
            raise ValueError("this model reads subtitles, as batch.subtitles")
        heard = batch.subtitles.grouped(*asked.lengths.shape)
        if self.config.text == "bert":
            parts = [heard, asked] if batch.options is None else [heard, asked, batch.options]
            passage, question, *options = self.text.together(*parts)
            reading = _Reading(question.summary, options[0].summary if options else None)
        else:
            passage = self.text(heard)
            reading = self._read_queries(asked, batch.options)
        segments = None if self.textual is None else self._segments(batch.subtitles, passage)
        return _Reading(reading.question, reading.options, passage, segments)

    def _read_queries(self, asked: Tokens, options: Tokens | None) -> _Reading:
        return _Reading(self.text(asked).summary, None if options is None else self.text(options).summary)

    def _segments(self, tokens: Tokens, passage: Text) -> Segments:
        """An LSTM reads each segment afresh (Eq. 5.10); BERT's are windows on the passage."""
        places, size = segment_places(tokens.lengths, tokens.ids.shape[1], self.config.segments)
        sample = torch.arange(places.shape[0], device=places.device)[:, None, None]
        segments = Tokens(tokens.ids[sample, places], size[:, None].expand(places.shape[:2]))
        if self.config.text == "bert":
            words = passage.words.movedim(1, 2)[sample, places].movedim(3, 1)
        else:
            words = self.text(segments).words[:, None]
        return Segments(words, segments.mask[:, 0])
