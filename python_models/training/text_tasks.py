"""What the video and the image family do alike as tasks of the training loop."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

from torch import nn

from ..core.errors import InputError
from ..core.text import Words
from ..data import glove
from ..data.io.question_tables import Kind, read_split
from ..data.io.recipes import recipe_differences
from ..data.vocabulary import list_words
from .task import Labels

_BATCH_SIZE = 32
_EPOCHS = 25
_LEAST_STEPS = 600
_CHECKPOINTS = 20


def table_schedule(folder: Path, split: str, kind: Kind) -> dict[str, Any]:
    """Training on the user's own table, which may have a dozen rows or a million."""
    steps = max(_LEAST_STEPS, _EPOCHS * len(read_split(folder, split, kind)) // _BATCH_SIZE)
    return {
        "steps": steps,
        "checkpoint_every": steps // _CHECKPOINTS,
        "keep": "best",
        "batch_size": _BATCH_SIZE,
        "learning_rate": 0.001,
        "warmup_steps": 50,
    }


def unused_text_settings(config: Any) -> set[str]:
    return {"glove"} if config.text == "bert" else {"bert", "bert_rate", "bert_layers", "bert_summary"}


def without_refused(guesses: Sequence[Any], doubts: Sequence[str | None], allow_unknown: bool) -> list[Any]:
    """None for each question that `predict` would refuse."""
    return [
        None if doubt and not allow_unknown else guess for guess, doubt in zip(guesses, doubts, strict=True)
    ]


def vocabulary(config: Any, questions: Sequence[Any], heard: Iterable[Words] = ()) -> list[str]:
    """The words of the questions, their options and the subtitles. BERT brings its own."""
    if config.text == "bert":
        return []
    written = (words for question in questions for words in (question.words, *question.options))
    return list_words([*written, *heard])


def find_word_vectors(config: Any, folder: Path | None, data: Any, words: list[str]) -> None:
    """Vectors that came with the authors' question file stay, unless `glove` names others."""
    if config.text == "lstm" and (config.glove != "auto" or not data.word_vectors):
        data.word_vectors = glove.word_vectors(config.glove, folder, words)


def parameter_groups(model: nn.Module, bert_rate: float) -> list[tuple[list[nn.Parameter], float]]:
    """The trained weights with their share of the learning rate, which is lower for BERT's."""
    trained = [(name, weight) for name, weight in model.named_parameters() if weight.requires_grad]
    return [
        ([weight for name, weight in trained if not name.startswith("text.bert.")], 1.0),
        ([weight for name, weight in trained if name.startswith("text.bert.")], bert_rate),
    ]


def labels(model: Any, classifier: str) -> Labels:
    """`classifier` names the layers whose last has a row for each answer."""
    found: Labels = {}
    if model.config.text == "lstm":
        found["text.embedding.weight"] = {0: model.schema.words}
    if model.schema.decoder == "open":
        last = f"{classifier}.{len(model.get_submodule(classifier)) - 1}"
        found[f"{last}.weight"] = found[f"{last}.bias"] = {0: model.schema.answers}
    return found


def require_same_recipe(
    trained_on: dict[str, Any] | None, found: dict[str, Any] | None, name: str, ignored: Collection[str] = ()
) -> None:
    """Another backbone's features may have the right shape, and still mean nothing to the model."""
    if differences := recipe_differences(trained_on, found, ignored):
        listed = "; ".join(differences)
        raise InputError(f"the recipe of {name} differs from that of the model's training features: {listed}")
