"""Words and their numbers."""

import re

PAD, UNKNOWN = "<pad>", "<unknown>"
MAX_WORDS = 512
_TOKEN = re.compile(r"\w+|[;,]")


def tokenize(text: str) -> list[str]:
    """Lower-cased words, and the marks that separate clauses. A final ? or . is optional."""
    return _TOKEN.findall(text.lower())


def normalize(label: str) -> str:
    """An answer or an attribute's value, whatever its letter case and spacing."""
    return " ".join(label.lower().split())


class Numbering(dict[str, int]):
    """Numbers each string when it is first looked up."""

    def __missing__(self, key: str) -> int:
        self[key] = len(self)
        return self[key]
