"""Writes a folder of graphs and of one- and two-hop questions about them, in one of several styles.

    python examples/graphs/generate.py plant data/plant --questions 5000

The styles differ in vocabulary, in word order and in how a node is referred to.
"""

import argparse
import csv
import json
from dataclasses import dataclass
from pathlib import Path
from random import Random
from string import ascii_uppercase
from typing import Any

Graph = dict[str, Any]
_QUESTIONS_A_GRAPH = 20
_LEAST_NODES = 4  # a smaller graph has too few questions


@dataclass(frozen=True)
class Style:
    """What a folder's graphs hold, and how its questions are worded."""

    attributes: dict[str, list[str]]
    # For each relation: phrases for what {} leads to, and for what leads to {}.
    relations: dict[str, tuple[list[str], list[str]]]
    # For each kind of question: its forms, with {path}, {attribute}, {value} and another node's {name}.
    questions: dict[str, list[str]]
    anchors: list[str]  # with a node's {name}, or two {values} that single it out
    names: str = "n{number}"
    words: dict[str, str] | None = None  # what questions say instead of an attribute or a value
    options: int = 0  # of each question; 0 is open-ended
    nothing: str | None = None  # the answer to a query that finds no node


def _verb(third_person: str, participle: str) -> tuple[list[str], list[str]]:
    return (
        [f"the node that {{}} {third_person}", f"the node {participle} by {{}}"],
        [f"the node that {third_person} {{}}"],
    )


def _noun(noun: str, converse: str) -> tuple[list[str], list[str]]:
    return [f"{{}}'s {noun}", f"the {noun} of {{}}"], [f"{{}}'s {converse}", f"the {converse} of {{}}"]


STYLES = {
    # Relative clauses, with the anchor on either side of the verb.
    "plant": Style(
        {
            "role": ["pump", "tank", "valve", "boiler", "filter"],
            "state": ["idle", "running", "full", "broken"],
        },
        {
            "feeds": _verb("feeds", "fed"),
            "controls": _verb("controls", "controlled"),
            "powers": _verb("powers", "powered"),
        },
        {
            "value": ["What is the {attribute} of {path}?", "Which {attribute} does {path} have?"],
            "name": ["What is the name of {path}?", "Which is {path}?"],
            "count": ["How many nodes count as {path}?"],
            "verify": ["Is {path} {value}?"],
            "link": ["Is {name} {path}?"],
        },
        ["{name}", "the {values}"],
    ),
    # Possessives and nouns, and names of two words that hardly ever recur.
    "people": Style(
        {
            "city": ["Oslo", "New York", "Lima", "New Delhi", "Cairo"],
            "job": ["nurse", "pilot", "chef", "judge"],
        },
        {
            "has_manager": _noun("boss", "report"),
            "mentor": _noun("mentor", "student"),
            "pays": _noun("payee", "payer"),
        },
        {
            "value": ["What is {path}'s {attribute}?", "Tell me the {attribute} of {path}."],
            "name": ["Who is {path}?"],
            "count": ["How many people are {path}?"],
            "exist": ["Does {path} exist?"],
            "link": ["Is {name} {path}?"],
        },
        ["{name}"],
        names="{word} {other}",
        nothing="nobody",
    ),
    # The anchor comes first, and no word of a question is spelled as in the graph.
    "cipher": Style(
        {"a1": ["v1", "v2", "v3", "v4", "v5", "v6"], "a2": ["w1", "w2", "w3", "w4", "w5"]},
        {
            f"r{number}": ([f"{{}} {word} ka"], [f"{{}} {word} mo"])
            for number, word in enumerate(["glorp", "snib", "tave", "urdu"])
        },
        {
            "value": ["{path} {attribute} ne?"],
            "name": ["{path} dare ne?"],
            "count": ["{path} ikutsu ne?"],
            "verify": ["{path} {value} desu?"],
        },
        ["{values}"],
        words={"a1": "zin", "a2": "pofe"}
        | {"v1": "bak", "v2": "dul", "v3": "fip", "v4": "gor", "v5": "hep", "v6": "jum"}
        | {"w1": "lor", "w2": "mev", "w3": "nax", "w4": "qua", "w5": "rix"},
    ),
    # Relations that share words, numbers as values, letters as names, and four options.
    "network": Style(
        {"rack": ["1", "2", "3", "4"], "zone": ["1", "2", "3"], "power": ["on", "off"]},
        {
            "sends data to": (["a host that {} sends data to"], ["a host that sends data to {}"]),
            "sends logs to": (["a host that {} sends logs to"], ["a host that sends logs to {}"]),
            "depends on": (["a host on which {} depends"], ["a host that depends on {}"]),
        },
        {
            "value": ["Take {path}. What is its {attribute}?"],
            "name": ["Name {path}."],
            "filtered count": ["Of those with {attribute} {value}, how many are {path}?"],
            "filtered exist": ["Is there {path} with {attribute} {value}?"],
        },
        ["{name}", "host {name}"],
        names="{letter}",
        options=4,
    ),
}


def _made_up_word(rng: Random) -> str:
    return "".join(rng.choice("bdklmnrstv") + rng.choice("aeiou") for _ in range(3)).title()


def new_graph(style: Style, size: int, rng: Random) -> Graph:
    names = [
        style.names.format(
            number=place + 1,
            letter=ascii_uppercase[place % 26],
            word=_made_up_word(rng),
            other=_made_up_word(rng),
        )
        for place in range(size)
    ]
    nodes = {name: {key: rng.choice(values) for key, values in style.attributes.items()} for name in names}
    edges = {(*rng.sample(names, 2), relation) for relation in style.relations for _ in range(size * 3 // 4)}
    return {
        "nodes": nodes,
        "edges": [[source, relation, target] for source, target, relation in sorted(edges)],
    }


def _path(style: Style, graph: Graph, rng: Random) -> tuple[str, set[str]] | None:
    """A phrase of one or two hops, and the nodes that it describes."""
    nodes = graph["nodes"]
    start = rng.choice(list(graph["nodes"]))
    anchor = rng.choice(style.anchors)
    if "{values}" in anchor and list(nodes.values()).count(nodes[start]) > 1:
        return None
    values = [(style.words or {}).get(value, value) for value in reversed(nodes[start].values())]
    phrase = anchor.format(name=start, values=" ".join(values))
    found = {start}
    for _ in range(rng.randint(1, 2)):
        if not found:
            return None
        relation = rng.choice(list(style.relations))
        backwards = rng.randrange(2)
        edges = [(source, target) for source, name, target in graph["edges"] if name == relation]
        pairs = [edge[::-1] for edge in edges] if backwards else edges
        found = {there for here, there in pairs if here in found}
        form = rng.choice(style.relations[relation][backwards])
        if form.startswith("{}'s") and phrase.startswith("the "):  # "the boss of Ada's mentor" is ambiguous
            return None
        phrase = form.format(phrase)
    return phrase, found


def _answer(kind: str, found: set[str], fitting: set[str], named: str, values: dict[str, str]) -> str | None:
    """None where the question would be unclear.

    The path leads to the nodes `found`, of which those `fitting` have the value that is asked about.
    """
    if kind in ("value", "name", "verify") and len(found) != 1:
        return None
    if kind in ("value", "name"):
        return values[min(found)] if kind == "value" else min(found)
    if kind.endswith("count"):
        return str(len(fitting if kind == "filtered count" else found))
    holds = {"exist": found, "link": named in found}.get(kind, fitting)
    return "yes" if holds else "no"


def new_question(style: Style, graph: Graph, kind: str, rng: Random) -> list[str] | None:
    """Its text, answer, type and options."""
    if (path := _path(style, graph, rng)) is None:
        return None
    phrase, found = path
    nodes = graph["nodes"]
    words = style.words or {}
    attribute = rng.choice(list(style.attributes))
    values = {name: node[attribute] for name, node in nodes.items()}
    named = rng.choice(sorted(found) if found and rng.random() < 0.5 else list(nodes))
    fitting = {name for name in found if values[name] == values[named]}
    answer = _answer(kind, found, fitting, named, values)
    if kind == "name" and not found and rng.random() < 0.3:
        answer = style.nothing
    if answer is None or (not found and rng.random() < 0.4):
        return None
    said = {"attribute": words.get(attribute, attribute), "value": words.get(values[named], values[named])}
    text = rng.choice(style.questions[kind]).format(path=phrase, name=named, **said)
    pools = {"value": style.attributes[attribute], "name": list(nodes), "filtered count": list("01234")}
    wrong = [option for option in pools.get(kind, ["yes", "no"]) if option != answer]
    options = [answer, *rng.sample(wrong, min(len(wrong), style.options - 1))] if style.options else []
    return [text, answer, kind, *rng.sample(options, len(options))]


def write_split(style: Style, folder: Path, split: str, questions: int, nodes: int = 12) -> None:
    rng = Random(split)
    (folder / "graphs").mkdir(parents=True, exist_ok=True)
    with open(folder / f"{split}.csv", "w", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        option_columns = [f"option_{number}" for number in range(style.options)]
        table.writerow(["graph", "question", "answer", "type", *option_columns])
        for number in range(questions // _QUESTIONS_A_GRAPH):
            graph = new_graph(style, nodes, rng)
            name = f"graphs/{split}-{number}.json"
            (folder / name).write_text(json.dumps(graph) + "\n")
            for _ in range(_QUESTIONS_A_GRAPH):
                kind = rng.choice(list(style.questions))
                rows = filter(None, (new_question(style, graph, kind, rng) for _ in range(1000)))
                if row := next(rows, None):  # in a large graph, no two values may single out a node
                    table.writerow([name, *row])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("style", choices=STYLES)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--questions", type=int, default=5000, help="for training; val has a fifth as many")
    parser.add_argument("--nodes", type=int, default=12)
    options = parser.parse_args()
    if options.questions < 5 * _QUESTIONS_A_GRAPH:
        parser.error(f"--questions must be {5 * _QUESTIONS_A_GRAPH} or more, so that val has a graph")
    if options.nodes < _LEAST_NODES:
        parser.error(f"--nodes must be {_LEAST_NODES} or more")
    if "{letter}" in STYLES[options.style].names and options.nodes > len(ascii_uppercase):
        parser.error(f"{options.style} names its nodes by letters, so --nodes must be 26 or fewer")
    for split, count in (("train", options.questions), ("val", options.questions // 5)):
        write_split(STYLES[options.style], options.folder, split, count, options.nodes)
