import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from python_models.core.errors import InputError
from python_models.core.text import treebank_words
from python_models.data.image import datasets, parses, priors
from python_models.data.image.questions import ImageQuestion
from python_models.data.image.trees import MAX_DEPTH, fit_parse
from tests.support import zoo

WORDS = treebank_words("Who is driving the white car?")
TREE = (
    "(ROOT (SBARQ (WHNP (WP Who)) (SQ (VBZ is) "
    "(VP (VBG driving) (NP-OBJ (DT the) (JJ white) (NN car)))) (. ?)))"
)
QUESTIONS = [ImageQuestion(key, "1", WORDS, "man") for key in ("007", "008")]


@pytest.mark.parametrize(
    "text",
    [
        TREE,
        TREE.replace(" (", "("),
        TREE.replace("ROOT", ""),
        TREE.replace("(VBZ is)", "(VBZ is) (-NONE- *T*-1)"),
    ],
)
def test_phrases_and_referring_expressions(text):
    tree = fit_parse(text, WORDS, "")
    assert (tree.expressions, tree.phrases) == (((0, 1), (3, 6)), ((3, 6), (2, 6), (1, 6), (0, 6)))
    assert tree.children() == [[3, 4, 5], [2, 6], [1, 7], [0, 8]]


def test_a_parser_may_divide_words_in_its_own_way():
    words = treebank_words("Isn't the t-shirt (left) red?")
    tree = fit_parse("(S (V Isn't) (NP (D the) (N t) (H -) (N shirt)) (P -LRB- left -RRB-) red)", words, "")
    assert [words[slice(*span)] for span in tree.expressions] == [("the", "t-shirt")]


@pytest.mark.parametrize("keys", [("", ""), ("007\t", "008\t")])
@pytest.mark.parametrize("tree", [TREE, TREE.replace(" (SQ", "\r\n    (SQ")])
def test_files_with_and_without_ids(tmp_path, keys, tree):
    path = zoo.write(tmp_path / "p.txt", "\ufeff" + "\r\n\r\n".join(key + tree for key in keys))
    assert list(parses.from_file(path, QUESTIONS)) == [fit_parse(TREE, WORDS, "")] * 2


@pytest.mark.parametrize("key", ["", "008 "])
@pytest.mark.parametrize(
    "bad", [TREE[:-1], TREE + ")", TREE.replace("car", "bus"), "(X " * (MAX_DEPTH + 1), ""]
)
def test_a_bad_parse_names_its_question(tmp_path, key, bad):
    path = zoo.write(tmp_path / "p.txt", f"{key.replace('8', '7')}{TREE}\n{key}{bad}\n")
    with pytest.raises(InputError, match="question 008"):
        list(parses.from_file(path, QUESTIONS))


@settings(max_examples=500)
@given(st.lists(st.sampled_from(["(X ", "(NP ", ")", ") ", "a ", ", ", "(", "aa "]), max_size=14))
def test_any_text_gives_a_whole_tree_or_a_message(pieces):
    text = f"(S {''.join(pieces)})"
    with contextlib.suppress(InputError):
        tree = fit_parse(
            text, treebank_words(text.translate(dict.fromkeys(map(ord, "()XNPS"), " "))) or (",",), ""
        )
        assert sorted(child for family in tree.children() for child in family) == list(
            range(len(tree.spans) - 1)
        )


def test_spacy_dependencies_become_phrases():
    spacy = pytest.importorskip("spacy")
    parts = {
        "heads": [2, 2, 2, 5, 5, 2],
        "pos": ["PRON", "AUX", "VERB", "DET", "ADJ", "NOUN"],
        "deps": ["dep"] * 6,
    }
    document = spacy.tokens.Doc(spacy.blank("en").vocab, list(WORDS), **parts)
    assert fit_parse(parses.bracket_dependencies(document), WORDS, "").expressions == ((0, 1), (3, 6))


def test_pooling_is_the_mean_over_expressions():
    groundings = [priors.Grounding((0, 2), [2, 2, 0], [3, 1]), priors.Grounding((1, 2), [0, 0, 9])]
    prior = priors.pool([*groundings, priors.Grounding((2, 3), [0, 0, 0])], 3, 3)
    assert (prior.words.tolist(), prior.objects.tolist()) == ([0.375, 0.625, 0], [0.25, 0.25, 0.5])


def test_gqa_annotations_point_at_the_overlapping_region(tmp_path):
    data = datasets.load(zoo.gqa(tmp_path), "train")
    dog = datasets.find_priors(tmp_path, "train", data)[1]
    assert (data.questions[1].words[dog.words.argmax()], dog.objects.tolist()) == ("dog", [0, 1])


def test_a_file_of_priors_comes_first_and_is_checked(tmp_path):
    data = datasets.load(zoo.gqa(tmp_path), "train")
    zoo.write_lines(
        tmp_path / "train_priors.jsonl", [{"id": "002", "expressions": [{"span": [0, 1], "objects": [4, 0]}]}]
    )
    assert [p.objects.tolist() for p in datasets.find_priors(tmp_path, "train", data)[:2]] == [[0, 0], [1, 0]]
    zoo.write_lines(
        tmp_path / "train_priors.jsonl", [{"id": "002", "expressions": [{"span": [0, 1], "objects": [1]}]}]
    )
    with pytest.raises(InputError, match=r"question 002: .* 1 regions"):
        datasets.find_priors(tmp_path, "train", data)


def test_scene_priors_fall_on_the_objects_described(clevr):
    data = datasets.load(clevr, "val")
    pairs = zip(data.questions, datasets.find_priors(clevr, "val", data), strict=True)
    counting = [(q, p) for q, p in pairs if q.words[-2:] == ("are", "there") and q.words[2] != "things"]
    assert counting
    assert [np.count_nonzero(prior.objects) for _, prior in counting] == [int(q.answer) for q, _ in counting]
