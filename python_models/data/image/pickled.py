"""LOGNet's preprocessed questions, for CLEVR and GQA."""

import re
from pathlib import Path

import numpy as np

from ..io.files import find_file
from ..preprocessed import QuestionPickle, Vocabulary
from .questions import ImageQuestion


def read(folder: Path, split: str) -> tuple[list[ImageQuestion], dict[str, np.ndarray]]:
    """The questions, and the GloVe vectors that a training file holds."""
    name = rf"(.*_)?{re.escape(split)}(_balanced)?_questions\.pt"
    file = QuestionPickle(find_file(folder, name, f"*_{split}_questions.pt"))
    vocabulary = Vocabulary.find(folder)
    ids = file.column("question_ids") if file.has("question_ids") else range(file.count)
    texts = file.sentences("questions", vocabulary.words)
    answers = file.answers(vocabulary.answers)
    rows = zip(ids, file.column("image_ids"), texts, answers, strict=True)
    asked = [ImageQuestion(str(key), str(image), words, answer) for key, image, words, answer in rows]
    return asked, file.word_vectors(vocabulary.words)
