"""BERT as a text encoder, through transformers."""

from collections.abc import Iterable

import torch
import transformers
from torch import nn

from vrkernels.nn.init import linear

from ..data.text import Words
from ..data.vocabulary import Tokens, padded
from ..pretrained_models import from_pretrained
from .text import Text


class WordPieces:
    """Each sentence ends with a separator, and keeps `most` pieces at most."""

    def __init__(self, name: str, most: int) -> None:
        self.tokenizer, self.most = from_pretrained(transformers.AutoTokenizer, name), most

    def __call__(self, sentences: Iterable[Words]) -> Tokens:
        rows = self.tokenizer(
            [" ".join(words) for words in sentences], truncation=True, max_length=self.most + 1
        )
        return padded([row[1:] for row in rows["input_ids"]])


class BertText(nn.Module):
    def __init__(self, name: str, dim: int) -> None:
        super().__init__()
        self.first_token = from_pretrained(transformers.AutoTokenizer, name).cls_token_id
        self.bert = from_pretrained(transformers.AutoModel, name).float().train()
        self.bert.pooler = None
        self.project = linear(self.bert.config.hidden_size, dim)

    def forward(self, tokens: Tokens) -> Text:
        return self.together(tokens)[0]

    def together(self, *parts: Tokens) -> list[Text]:
        """Reads the parts as one string (the thesis's Eq. 5.11). Their leading axes broadcast."""
        lead = torch.broadcast_shapes(*(part.lengths.shape for part in parts))
        masks = [part.mask.expand(*lead, -1) for part in parts]
        start = parts[0].ids.new_full((*lead, 1), self.first_token)
        ids = torch.cat([start, *(part.ids.expand(*lead, -1) for part in parts)], -1).flatten(0, -2)
        real = torch.cat([torch.ones_like(start, dtype=torch.bool), *masks], -1).flatten(0, -2)
        # Positions skip the padding between parts, so that it changes nothing.
        states = self.bert(input_ids=ids, attention_mask=real, position_ids=real.cumsum(1) - 1)[0]
        states = self.project(states[:, 1:]).unflatten(0, lead).split([m.shape[-1] for m in masks], -2)
        return [
            Text(words, (words * mask[..., None]).sum(-2) / mask.sum(-1, keepdim=True), mask)
            for words, mask in zip(states, masks, strict=True)
        ]
