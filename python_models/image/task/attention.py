"""What `explain` finds for one question about an image, and the drawing shows."""

from typing import NamedTuple

from ...core.answers import Answer
from ...core.text import Words
from ...data.image.regions import Regions
from ..model import ImageOutput


class Attention(NamedTuple):
    answer: Answer
    words: Words  # or BERT's pieces of them
    entities: list[str]  # what the backbone attends to: the words, and with a tree its phrases too
    regions: Regions
    output: ImageOutput  # of a batch of one, on the CPU
