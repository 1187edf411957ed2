"""What the image readers produce."""

from typing import NamedTuple

from ...core.text import Words


class Mention(NamedTuple):
    """Words `start` to `end - 1` name these objects of a GQA scene graph."""

    start: int
    end: int
    objects: tuple[str, ...]


class ImageQuestion(NamedTuple):
    """One question about an image, from any dataset."""

    id: str
    image: str
    words: Words
    answer: str | int | None  # with options, the right one's place
    groups: tuple[str, ...] = ("all",)  # for reports only
    votes: tuple[str, ...] = ()  # VQA's ten answers
    original: str = ""  # in VQA-Rephrasings, the id that its group shares
    mentions: tuple[Mention, ...] = ()
    kind: str = ""  # what the majority baseline goes by, in place of the first group
    options: tuple[Words, ...] = ()

    @property
    def medium(self) -> str:
        return self.image

    @property
    def majority_kind(self) -> str:
        return self.kind or self.groups[0]
