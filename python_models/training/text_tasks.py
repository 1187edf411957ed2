"""What families do alike whose models pick an answer from a text encoder and stored features."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from ..core.errors import InputError
from ..core.family import AxisNames, ParameterGroups, Trained
from ..core.settings import refuse_settings
from ..core.text import Words
from ..data import glove
from ..data.io.question_tables import Kind, read_split
from ..data.io.recipes import recipe_differences
from ..data.vocabulary import list_words
from ..layers.text import LstmText
from .scores import usual_answers

# These describe a dataset rather than a model, so fine-tuning does not take them over.
_SETTINGS_OF_THE_DATA = {"task", "glove", "parser", "most_answers", "least_uses", "subtitle_words"}
_BATCH_SIZE = 32
_EPOCHS = 25
_LEAST_STEPS = 600
_CHECKPOINTS = 20


def table_schedule(folder: Path, given: Mapping[str, Any], kind: Kind) -> dict[str, Any]:
    """Training on the user's own table, which may have a dozen rows or a million."""
    rows = read_split(folder, str(given.get("split", "train")), kind)
    steps = max(_LEAST_STEPS, _EPOCHS * len(rows) // _BATCH_SIZE)
    return {
        "steps": steps,
        "checkpoint_every": steps // _CHECKPOINTS,
        "keep": "best",
        "batch_size": _BATCH_SIZE,
        "learning_rate": 0.001,
        "warmup_steps": 50,
    }


def inherited(earlier: Any) -> dict[str, Any]:
    """The settings that a run takes over from the config of the model that it starts from, if any."""
    settings = msgspec.structs.asdict(earlier) if earlier else {}
    return {name: value for name, value in settings.items() if name not in _SETTINGS_OF_THE_DATA}


def refuse_unused(model: str, config: Any, given: Collection[str], unused: Collection[str] = ()) -> None:
    """Refuses the settings of the other text encoder, and those that are `unused`."""
    of_the_other = (
        ["glove"] if config.text == "bert" else ["bert", "bert_rate", "bert_layers", "bert_summary"]
    )
    lacking = {*unused, *of_the_other}
    offered = [name for name in config.__struct_fields__ if name not in lacking]
    refuse_settings(f"{model} with text={config.text}", lacking.intersection(given), offered)


def require_answers(questions: Iterable[Any], split: str) -> None:
    for question in questions:
        if question.answer is None:
            raise InputError(f"question {question.id} of the split {split!r} has no answer to learn")


def usual_answers_of(questions: Sequence[Any]) -> dict[str, Any]:
    """The majority baseline gives one answer to all questions of a kind."""
    return usual_answers((one.majority_kind, one.answer) for one in questions if one.answer is not None)


def without_refused(
    numbers: Sequence[int], schema: Any, doubts: Sequence[str | None], allow_unknown: bool
) -> list[Any]:
    """A word, an option's place or a count for each question, and None where `predict` would refuse."""
    guesses = [schema.answers[number] for number in numbers] if schema.decoder == "open" else numbers
    pairs = zip(guesses, doubts, strict=True)
    return [None if doubt and not allow_unknown else guess for guess, doubt in pairs]


def beside_majority(
    questions: Sequence[Any], answers: Sequence[Any], majority: dict[str, Any], score: Callable[..., Any]
) -> dict[str, Any]:
    """`score` rates answers to the questions. Only counts are given where the right ones are not known."""
    counts = {"count": len(questions), "refused": answers.count(None)}
    if any(question.answer is None for question in questions):
        return counts
    usual = majority or usual_answers_of(questions)
    guesses = [usual.get(question.majority_kind, usual[""]) for question in questions]
    return {**score(questions, answers), **counts, "majority": score(questions, guesses)}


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


def start_word_vectors(trained: Trained, data: Any) -> None:
    for layer in trained.model.modules():
        if isinstance(layer, LstmText):
            layer.start_from(trained.saved.schema.words, data.word_vectors)


def parameter_groups(model: Any) -> ParameterGroups:
    """BERT's weights learn at a lower rate."""
    trained = [(name, weight) for name, weight in model.named_parameters() if weight.requires_grad]
    groups = [([weight for name, weight in trained if not name.startswith("text.bert.")], 1.0)]
    if of_bert := [weight for name, weight in trained if name.startswith("text.bert.")]:
        groups.append((of_bert, model.config.bert_rate))
    return groups


def labels(model: Any, classifier: str) -> AxisNames:
    """`classifier` names the layers whose last has a row for each answer."""
    found: AxisNames = {}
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
