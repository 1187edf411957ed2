"""The image datasets' official scores, and the files that their servers take."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import msgspec

from ...data.folders import TABLE
from ...data.image.questions import ImageQuestion
from ...training import scores

_MARKS = ';/[]"{}()=+\\_-><@`,?!'
_NUMBERS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
# The forms to which the official scorer gives an apostrophe back, by their ending.
_CONTRACTIONS = {
    "n't": "ai are ca could did does do had has have is might must need ought sha should was were wo would",
    "'ve": "could might must not should they we what where who would you",
    "'d": "he how it someone something there they where who you",
    "'ll": "how it somebody someone something they what who why you",
    "'s": "he how somebody someone that there what when where who why",
    "'re": "there they what why you",
    "n't've": "could had might should would",
    "'d've": "he it she somebody someone something there they we who you y'all",
}


def _restorations() -> dict[str, str]:
    """Each contraction, by each way to write it with one apostrophe less."""
    forms = [stem + ending for ending, stems in _CONTRACTIONS.items() for stem in stems.split()]
    forms += ["ma'am", "o'clock", "'twas", "y'all", "y'all'll", "'ow's'at"]
    return {
        form[:place] + form[place + 1 :]: form
        for form in forms
        for place, mark in enumerate(form)
        if mark == "'"
    }


_SPELLINGS = _restorations() | {word: str(number) for number, word in enumerate(_NUMBERS)} | {"none": "0"}


def normalize_vqa(answer: str) -> str:
    """Spells an answer as VQA's official scorer does: punctuation, numbers, articles and contractions."""
    text = answer
    has_grouped_digits = re.search(r"\d,\d", answer)
    for mark in _MARKS:
        beside_space = f"{mark} " in answer or f" {mark}" in answer
        text = text.replace(mark, "" if beside_space or has_grouped_digits else " ")
    words = re.sub(r"\.(?!\d)", "", text).lower().split()
    return " ".join(_SPELLINGS.get(word, word) for word in words if word not in ("a", "an", "the"))


def soft_score(matches: int, votes: int) -> float:
    """A third for each agreeing vote, at most one, averaged over leaving each voter out."""
    return (matches * min(1, (matches - 1) / 3) + (votes - matches) * min(1, matches / 3)) / votes


def vqa_accuracy(prediction: str, votes: Sequence[str]) -> float:
    """The official scorer normalises the texts only where the voters disagree."""
    texts = [re.sub(r"[\t\n]", " ", text).strip() for text in (prediction, *votes)]
    given, *answers = map(normalize_vqa, texts) if len(set(texts[1:])) > 1 else texts
    return soft_score(answers.count(given), len(answers))


def consensus(groups: Sequence[Sequence[float]]) -> dict[str, float]:
    """CS(k): the share of a group's k-question subsets in which every answer earns some credit."""
    tallies = [(sum(credit > 0 for credit in group), len(group)) for group in groups]
    return {
        str(k): fmean(math.comb(right, k) / math.comb(size, k) for right, size in tallies if size >= k)
        for k in range(1, min(4, max(map(len, groups))) + 1)
    }


def _credit(question: ImageQuestion, answer: Any) -> float:
    if answer is None:  # a refusal
        return 0.0
    return vqa_accuracy(answer, question.votes) if question.votes else float(answer == question.answer)


def score(questions: Sequence[ImageQuestion], answers: Sequence[Any]) -> dict[str, Any]:
    """`accuracy` and `groups`, and on VQA-Rephrasings `consensus`."""
    credits = [_credit(question, answer) for question, answer in zip(questions, answers, strict=True)]
    found = scores.accuracy(credits, (question.groups for question in questions))
    rephrasings = defaultdict(list)
    for question, credit in zip(questions, credits, strict=True):
        if question.original:
            rephrasings[question.original].append(credit)
    return found | ({"consensus": consensus(list(rephrasings.values()))} if rephrasings else {})


def submission(dataset: str, questions: Sequence[ImageQuestion], answers: Sequence[Any]) -> bytes:
    """The answers in the format of the dataset's evaluation server; for a table, by question id."""
    if dataset != TABLE:  # a server takes only text, also for a refusal
        answers = ["" if answer is None else answer for answer in answers]
    pairs = zip((question.id for question in questions), answers, strict=True)
    if dataset == "vqa":
        return msgspec.json.encode([{"question_id": int(key), "answer": answer} for key, answer in pairs])
    if dataset == "gqa":
        return msgspec.json.encode([{"questionId": key, "prediction": answer} for key, answer in pairs])
    if dataset == TABLE:
        return msgspec.json.encode(dict(pairs))
    return "".join(f"{answer}\n" for answer in answers).encode()
