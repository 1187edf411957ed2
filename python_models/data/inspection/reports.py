"""What `inspect` says of a file."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from ..image.questions import ImageQuestion
from ..video.questions import VideoQuestion

Report = dict[str, Any]


def counted(name: str, records: Iterable[Any], **more: Any) -> Report:
    return {"format": name, "count": sum(1 for _ in records), **more}


def of_questions(name: str, questions: Iterable[VideoQuestion | ImageQuestion]) -> Report:
    if not (asked := list(questions)):
        return counted(name, asked)
    first, answers = asked[0], Counter(q.answer for q in asked if q.answer is not None)
    medium, answer = "video" if isinstance(first, VideoQuestion) else "image", first.answer
    if isinstance(first, VideoQuestion) and first.options and isinstance(answer, int):
        answer = " ".join(first.options[answer])
    return counted(name, asked) | {
        f"{medium}s": len({getattr(question, medium) for question in asked}),
        "answered": answers.total(),
        "distinct_answers": len(answers),
        "longest_question": max(len(question.words) for question in asked),
        "first_question": " ".join(first.words),
        "first_answer": answer,
    }
