from typing import Any

import torch
from torch import Tensor, nn

from ...data.vocabulary import Tokens
from ...layers.text import Text
from ..batches import VideoBatch
from ..config import HcrnConfig, VideoSchema
from ..decoder import AnswerDecoder, text_encoder
from .textual import TextualStream, segment_places
from .visual import AttentionPool, VisualStream


class Hcrn(nn.Module):
    """The short and the long form, in the thesis's version or the released one."""

    def __init__(self, config: HcrnConfig, schema: VideoSchema) -> None:
        super().__init__()
        self.config, self.schema = config, schema
        released, chooses = config.form == "released", schema.decoder == "choice"
        sees, reads = "visual" in config.streams, "subtitles" in config.streams
        self.text: Any = text_encoder(config, schema, squash=released)
        self.visual = VisualStream(config, schema) if sees else None
        self.pool = (
            AttentionPool(config.dim, 1 + (chooses and not released), config.dropout) if sees else None
        )
        self.textual = TextualStream(config, 1 + chooses) if reads else None
        findings = sees + (sees and chooses and released) + reads
        self.decoder = AnswerDecoder(config, schema, findings, deep=not released, normalize=released)

    def forward(self, batch: VideoBatch) -> Tensor:
        """`[B, answers]`, `[B, options]`, or counts `[B, 1]`."""
        B, heard = batch.question.lengths.shape[0], batch.subtitles if self.textual is not None else None
        parts = [batch.question.grouped(B, 1), *([] if batch.options is None else [batch.options])]
        parts = parts if heard is None else [heard.grouped(B, 1), *parts]
        jointly = heard is not None and self.config.text == "bert"
        texts: list[Text] = self.text.together(*parts) if jointly else [self.text(part) for part in parts]
        queries = [text.summary for text in texts[heard is not None :]]
        question, options = queries[0], None if batch.options is None else queries[1]

        findings = []
        if self.visual is not None and self.pool is not None:
            rows = self.visual(batch.appearance, batch.motion, question, options)
            if self.config.form == "thesis":
                findings.append(self.pool(rows, *queries))
            elif rows.shape[1] == 1:  # one call, so that the rows are projected once
                findings += self.pool(rows, torch.cat(queries, 1)).split([q.shape[1] for q in queries], 1)
            else:
                findings += [self.pool(rows, query) for query in queries]
        if self.textual is not None and heard is not None:
            findings.append(self.textual(texts[0], *self._segments(heard, texts[0]), *queries))
        return self.decoder(findings, question, options)

    def _segments(self, tokens: Tokens, passage: Text) -> tuple[Tensor, Tensor]:
        """An LSTM reads each segment afresh (Eq. 5.10); BERT's are windows on the passage."""
        places, size = segment_places(tokens.lengths, tokens.ids.shape[1], self.config.segments)
        sample = torch.arange(places.shape[0], device=places.device)[:, None, None]
        segments = Tokens(tokens.ids[sample, places], size[:, None].expand(places.shape[:2]))
        if self.config.text == "bert":
            return passage.words.movedim(1, 2)[sample, places].movedim(3, 1), segments.mask[:, 0]
        return self.text(segments).words[:, None], segments.mask[:, 0]
