"""What `inspect` says of a file."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from ..image.questions import ImageQuestion
from ..io.question_tables import Row
from ..video.questions import VideoQuestion

Report = dict[str, Any]


def counted(name: str, records: Iterable[Any], **more: Any) -> Report:
    """Goes through all the records, so that a lazy reader checks each."""
    return {"format": name, "count": sum(1 for _ in records), **more}


def of_questions(name: str, questions: Iterable[VideoQuestion | ImageQuestion]) -> Report:
    """The report on a benchmark's questions."""
    if not (asked := list(questions)):
        return counted(name, asked)
    first = asked[0]
    answers = Counter(question.answer for question in asked if question.answer is not None)
    medium = "video" if isinstance(first, VideoQuestion) else "image"
    answer = first.answer
    if first.options and isinstance(answer, int):
        answer = " ".join(first.options[answer])
    options = {"most_options": max(len(question.options) for question in asked)} if first.options else {}
    return counted(name, asked, **options) | {
        f"{medium}s": len({question.medium for question in asked}),
        "answered": answers.total(),
        "distinct_answers": len(answers),
        "longest_question": max(len(question.words) for question in asked),
        "first_question": " ".join(first.words),
        "first_answer": answer,
    }


def of_table(rows: list[Row]) -> Report:
    """The report on a table of the user's."""
    first = rows[0]
    answers = Counter(row.answer for row in rows if row.answer is not None)
    media = {f"{first.kind}s": len({row.name for row in rows})} if first.kind else {}
    return counted("table", rows, **media) | {
        "answered": answers.total(),
        "distinct_answers": len(answers),
        "most_options": max(len(row.options) for row in rows),
        "types": sorted({row.type for row in rows}),
        "first_question": first.question,
        "first_answer": first.answer,
    }
