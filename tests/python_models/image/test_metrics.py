import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from python_models.data.image import vqa
from python_models.image.task import metrics
from tests.support import zoo


@pytest.mark.parametrize(("matches", "credit"), [(0, 0), (1, 0.3), (2, 0.6), (3, 0.9), (4, 1), (10, 1)])
def test_vqa_credit(matches, credit):
    assert metrics.vqa_accuracy("cat", ["cat"] * matches + ["dog"] * (10 - matches)) == pytest.approx(credit)


@pytest.mark.parametrize(
    ("given", "normal"),
    [
        *(
            ("The Two dogs.", "2 dogs"),
            ("none", "0"),
            ("10,000 feet", "10000 feet"),
            ("2.5", "2.5"),
            ("1/2", "1 2"),
        ),
        *(("black, white", "black white"), ("black,white", "black white"), ("dont know", "don't know")),
        *(("couldnt've", "couldn't've"), ("well", "well"), ("its", "its")),
    ],
)
def test_vqa_normalisation(given, normal):
    assert metrics.normalize_vqa(given) == normal


def test_unanimous_answers_are_not_normalised():
    assert metrics.vqa_accuracy("two", ["2"] * 10) == 0
    assert metrics.vqa_accuracy("two", ["2"] * 9 + ["3"]) == 1


@given(st.lists(st.lists(st.sampled_from([0, 0.3, 1]), min_size=4, max_size=4), min_size=1))
def test_consensus_is_the_share_of_wholly_right_subsets(groups):
    scores = metrics.consensus(groups)
    assert list(scores) == ["1", "2", "3", "4"]
    for k, found in scores.items():
        subsets = [all(subset) for group in groups for subset in itertools.combinations(group, int(k))]
        assert found == pytest.approx(sum(subsets) / len(subsets))


@zoo.needs_samples
def test_the_published_check_value():
    folder = zoo.SHARED / "formats" / "vqa-v2"
    asked = vqa.read_file(folder / "vqa_questions_test.gzip", folder / "vqa_annotatons_test.gzip")
    raw = [metrics.soft_score(question.votes.count(question.answer), 10) for question in asked]
    assert round(100 * sum(raw) / len(raw), 2) == 96.72
