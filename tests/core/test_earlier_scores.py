"""An upgrade that only rewords a score must start no training and no upload."""

import pytest

from tensormill.core.upgrade import is_same_verdict

EARLIER = {
    "ap": 0.3,
    "settings": {"class_ids": "order"},
    "notes": ["protocol coco"],
    "failures": [],
    "against": {"difference": -0.01, "cosine_min": 0.999, "outputs": {"0": {}}},
}
LATER = {
    "ap": 0.3,
    "settings": {"class_ids": "names"},
    "assumed": [],
    "notes": ["classes paired by name", "protocol coco"],
    "failures": [],
    "against": {"difference": -0.01, "cosine_min": 0.9, "outputs": {"boxes": {}, "scores": {}}},
}


def test_new_words_for_the_same_measures_are_the_same_score():
    assert is_same_verdict(EARLIER, LATER, 2)


@pytest.mark.parametrize(
    "change", [{"ap": 0.31}, {"failures": ["low"]}, {"against": {"difference": -0.02}}]
)
def test_another_measure_or_verdict_is_another_score(change):
    assert not is_same_verdict(EARLIER, LATER | change, 2)


def test_within_one_release_other_settings_are_another_score():
    assert not is_same_verdict(LATER, LATER | {"settings": {"class_ids": "order"}}, 2)


def test_only_format_version_1_may_name_the_export_otherwise():
    earlier, later = EARLIER | {"export": "a"}, LATER | {"export": "b"}
    assert is_same_verdict(earlier, later, 1)
    assert not is_same_verdict(earlier, later, 2)
