"""Files of triples, the names in a question, and the splits of questions about a shared graph."""

import pytest

from python_models import InputError
from python_models.data.folders import recognize
from python_models.data.knowledge import questions
from python_models.data.knowledge.graphs import KnowledgeGraph, read_graph
from python_models.data.knowledge.topics import doubt_about, read_question

FACTS = [("Alien", "directed_by", "Ridley Scott"), ("I, Robot", "genre", "Drama"), ("Alien", "tag", "drama")]
TABS = "".join("\t".join(fact) + "\n" for fact in FACTS)


def written(path, text, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (TABS, "utf-16"),
        (TABS.replace("\n", "\r\n\r\n") + TABS, "utf-8-sig"),
        (TABS.replace("\t", "|") + "Alien|TAG|drama", "utf-8"),
        ("source\thead\trelation\ttail\n" + "".join(f"web\t{line}\n" for line in TABS.splitlines()), "utf-8"),
        ("My films;;\n;;\nSubject;Predicate;Object\n" + TABS.replace("\t", "; "), "utf-8"),
        ("head,tail,relation\n" + "".join(f'"{h}","{t}",{r},\n' for h, r, t in FACTS), "utf-8"),
    ],
)
def test_a_graph_is_the_same_however_it_is_saved(tmp_path, text, encoding):
    graph = read_graph(written(tmp_path / "graph.csv", text, encoding))
    found = [(graph.names[h], graph.relations[r], graph.names[t]) for h, r, t in graph.facts.T]
    assert sorted(found) == sorted(FACTS)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "has no facts"),
        ("head,relation,tail\n", "has no facts"),
        (TABS + "Alien\tyear\n", "line 4 is not a head"),
        (TABS + "Alien\t\t1979\n", "line 4 is not a head"),
        (TABS.replace("\t", ","), "line 2 .* put quotes"),
        ("a,b;c,d;e\n", "separator could be"),
    ],
)
def test_a_damaged_or_ambiguous_graph_is_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read_graph(written(tmp_path / "graph.txt", text))


def test_a_file_is_read_once_until_it_changes(tmp_path):
    path = written(tmp_path / "graph.tsv", TABS)
    assert read_graph(path) is read_graph(path)
    assert "1979" in read_graph(written(path, TABS + "Alien\tyear\t1979\n")).names


NAMED = KnowledgeGraph(
    (name, "is", "film") for name in ("Alien", "Alien 3", "Drama", "drama", "C", "C++", "[REC]", "new_york")
)


@pytest.mark.parametrize(
    ("question", "names"),
    [
        ("Which film follows alien 3?", ["Alien 3"]),
        ("Is Drama a drama?", ["Drama", "drama"]),
        ("Which film is about C++?", ["C++"]),
        ("Which film is about New York's C?", ["new_york", "C"]),
        ("Who made [[REC]], unlike Alien?", ["[REC]"]),
        ("Which [film] is it?", ["film"]),
    ],
)
def test_topics_are_found_by_name_or_by_their_brackets(question, names):
    reading = read_question(question, NAMED).without_wording({"which", "film"})
    assert [NAMED.names[node] for node in reading.topics] == names


@pytest.mark.parametrize(
    ("question", "cause"),
    [
        ("Who made [Alein]?", "no node named 'Alein'; the nearest are 'Alien'"),
        ("What is DRAMA?", "any of 'Drama', 'drama'"),
        ("Is Alien like C or C++?", "more than two"),
        ("Who made it?", "names no node"),
    ],
)
def test_a_name_must_fit_one_node(question, cause):
    reading = read_question(question, NAMED)
    assert not reading.topics and cause in doubt_about(reading, NAMED, suggests=True)


def test_training_tells_a_frequent_topic_from_a_word_that_is_also_a_name():
    facts = [(f"p{n}", "club", f"c{n}") for n in range(8)] + [(f"p{n}", "role", "keeper") for n in range(4)]
    graph = KnowledgeGraph([*facts, ("player", "is", "word")])
    asked = [questions.Question(f"which player is keeper at c{n}", graph, (f"p{n}",)) for n in range(4)]
    asked += [questions.Question(f"which player is at c{n}", graph, (f"p{n}",)) for n in range(4, 8)]
    outlines = {" ".join(reading.outline) for reading in questions.training_readings(asked)}
    assert outlines == {"which player is <topic> at <topic>", "which player is at <topic>"}


def test_questions_are_held_out_by_their_topic(tmp_path):
    written(tmp_path / "graph.tsv", "".join(f"F{n}\tby\tD{n}\n" for n in range(20)))
    rows = [f"{wording} F{n}?,D{n}" for wording in ("Who made", "Who directed") for n in range(20)]
    written(tmp_path / "train.csv", "\n".join(["question,answer", *rows]))
    train, val = (questions.load(tmp_path, split).questions for split in ("train", "val"))
    assert (len(train), len(val)) == (36, 4)
    assert not {one.answers for one in train} & {one.answers for one in val}
    written(tmp_path / "val.csv", "\n".join(["question,answer", *rows[:5]]))
    with pytest.raises(InputError, match="5 of the 5 rows"):
        questions.load(tmp_path, "val")


def test_several_answers_are_joined_by_bars_or_listed(tmp_path):
    written(tmp_path / "facts.tsv", TABS + "Alien\ttag\tA|B\n")
    written(tmp_path / "test.csv", "graph,question,answer\nfacts.tsv,Q?,Alien | Drama\nfacts.tsv,Q?,A|B")
    written(tmp_path / "more.jsonl", '{"graph": "facts.tsv", "question": "Q?", "answer": ["A|B", 1979]}')
    found = [one.answers for split in ("test", "more") for one in questions.load(tmp_path, split).questions]
    assert recognize(tmp_path, "graph") == "triples"
    assert found == [("Alien", "Drama"), ("A|B",), ("A|B", "1979")]


def test_metaqas_folders_are_read_together_or_alone(tmp_path):
    written(tmp_path / "kb.txt", TABS.replace("\t", "|"))
    for folder in ("1-hop/vanilla", "1-hop/ntm", "2-hop/vanilla"):
        written(tmp_path / folder / "qa_dev.txt", "what is [Alien]\tdrama|Drama\n")
    assert recognize(tmp_path, "graph") == recognize(tmp_path / "2-hop", "graph") == "triples"
    assert [one.group for one in questions.load(tmp_path, "val").questions] == ["1-hop", "2-hop"]
    (alone,) = questions.load(tmp_path / "2-hop", "val").questions
    assert (alone.group, alone.answers) == ("2-hop", ("drama", "Drama"))
