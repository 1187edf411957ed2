"""Chooses between the LSTM and BERT, whose weights may have to be downloaded."""

from typing import Any

from torch import nn

from ..layers.text import LstmText


def text_encoder(config: Any, words: int, squash: bool = False) -> nn.Module:
    """Maps `Tokens` to `Text`."""
    if config.text == "bert":
        from .bert import BertText  # transformers is slow to import, and optional

        return BertText(config.bert, config.dim, config.bert_layers, config.bert_summary)
    return LstmText(words, config.word_dim, config.dim, config.dropout, squash)
