"""What a trained model knows of its dataset: words, node values, relations and answers."""

import msgspec

OTHER = "<other>"  # the relation that stands for the rarest ones


class Schema(msgspec.Struct, frozen=True):
    words: list[str]
    attributes: dict[str, list[str]]
    exclusive: list[str]  # attributes of which every node has exactly one value
    relations: list[str]
    answers: list[str]
    frames: int
    synonyms: dict[str, str] = {}  # words that are read as one of `words`
    # Only for one's own graphs, whose names and values are matched as text, even if they are new:
    labels: list[str] = []  # every attribute, and the name
    other_answers: list[str] = []  # those that are no label, count, yes or no
    exact_words: bool = False  # see `tokenize`; older runs dropped signs and symbols
    usual_nodes: int = 0  # of a training graph; older runs did not record it

    @property
    def values(self) -> list[str]:
        """The first node features, in order."""
        return [f"{name}={value}" for name, values in self.attributes.items() for value in values]

    def columns(self, attribute: str) -> slice:
        first = 0
        for name, values in self.attributes.items():
            if name == attribute:
                return slice(first, first + len(values))
            first += len(values)
        raise KeyError(attribute)
