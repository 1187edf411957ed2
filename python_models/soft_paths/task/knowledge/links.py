"""One step of a chain of facts."""

from typing import NamedTuple


class Link(NamedTuple):
    """A fact, in the direction in which a path follows it."""

    start: str
    relation: str
    end: str
    is_reversed: bool

    @property
    def fact(self) -> list[str]:
        head, tail = (self.end, self.start) if self.is_reversed else (self.start, self.end)
        return [head, self.relation, tail]

    @property
    def arrow(self) -> str:
        return f" <-{self.relation}- {self.end}" if self.is_reversed else f" -{self.relation}-> {self.end}"
