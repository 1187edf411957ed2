"""Writes a graph of made-up films, and questions about it of up to three hops.

python examples/films/make_films.py data/films --films 300 --questions 5000
"""

import argparse
import csv
from collections import defaultdict
from pathlib import Path
from random import Random

Fact = tuple[str, str, str]
GENRES = ["Drama", "Comedy", "Western", "Horror", "Musical"]
# Each wording, its kind of answer, and the hops from each name in it. A hop with ~ goes backwards.
WORDINGS = [
    ("Who directed {}?", "names", ["directed_by"]),
    ("Who acted in {}?", "names", ["starring"]),
    ("What genre is {}?", "names", ["genre"]),
    ("Which films did {} direct?", "names", ["~directed_by"]),
    ("Which films star {}?", "names", ["~starring"]),
    ("Which films share a director with {}?", "names", ["directed_by ~directed_by"]),
    ("Who directed the films that star {}?", "names", ["~starring directed_by"]),
    ("Who acted in the films that share a director with {}?", "names", ["directed_by ~directed_by starring"]),
    ("Which films were directed by {} and star {}?", "names", ["~directed_by", "~starring"]),
    ("How many films star {}?", "count", ["~starring"]),
    ("Did {} direct {}?", "truth", ["~directed_by", ""]),
]


def new_facts(films: int, rng: Random) -> list[Fact]:
    def word() -> str:
        return "".join(rng.choice("bdklmnrstv") + rng.choice("aeiou") for _ in range(3)).title()

    directors = [f"{word()} {word()}" for _ in range(films // 3)]
    actors = [f"{word()} {word()}" for _ in range(films * 2 // 3)]
    facts = []
    for film in dict.fromkeys(word() for _ in range(films)):
        facts += [(film, "directed_by", rng.choice(directors)), (film, "genre", rng.choice(GENRES))]
        facts += [(film, "starring", actor) for actor in rng.sample(actors, 2)]
    return facts


class Graph:
    def __init__(self, facts: list[Fact]) -> None:
        self.leads: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for head, relation, tail in facts:
            self.leads[relation][head].add(tail)
            self.leads[f"~{relation}"][tail].add(head)

    def follow(self, topic: str, hops: str) -> set[str]:
        """A path never returns to its topic."""
        found = {topic}
        for hop in hops.split():
            found = {there for here in found for there in self.leads[hop].get(here, ())} - {topic}
        return found

    def starts(self, hops: str) -> list[str]:
        """Of a path with no hops, they are the films."""
        return list(self.leads[hops.split()[0] if hops else "genre"])


def new_question(graph: Graph, rng: Random) -> tuple[str, str, str] | None:
    """Its text, answer and type."""
    wording, kind, paths = rng.choice(WORDINGS)
    topics = [rng.choice(graph.starts(paths[0]))]
    found = graph.follow(topics[0], paths[0])
    if len(paths) == 2:
        others = graph.starts(paths[1])
        if kind == "names" or rng.random() < 0.5:
            others = [other for other in others if found & graph.follow(other, paths[1])]
        topics.append(rng.choice(others))
        found &= graph.follow(topics[1], paths[1])
    answers = {"names": "|".join(sorted(found)), "count": str(len(found)), "truth": "yes" if found else "no"}
    shape = "two names" if len(paths) == 2 else f"{len(paths[0].split())}-hop"
    return (
        (wording.format(*topics), answers[kind], shape if kind == "names" else kind)
        if answers[kind]
        else None
    )


def write(folder: Path, films: int, questions: int) -> None:
    rng = Random(0)
    facts = new_facts(films, rng)
    graph = Graph(facts)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "graph.tsv").write_text("".join("\t".join(fact) + "\n" for fact in facts))
    rows = dict.fromkeys(filter(None, (new_question(graph, rng) for _ in range(questions))))
    with open(folder / "train.csv", "w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([("question", "answer", "type"), *rows])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--films", type=int, default=60)
    parser.add_argument("--questions", type=int, default=900, help="that are drawn; repeats are dropped")
    options = parser.parse_args()
    write(options.folder, options.films, options.questions)
