import re

from hypothesis import given
from hypothesis import strategies as st

from tensormill.exports.stems import assign_stems

NAME = st.text("aA1._- 图é\n\udcb9", min_size=1, max_size=4) | st.just("x" * 251)
PATHS = st.lists(st.lists(NAME, min_size=1, max_size=2).map("/".join), unique=True, max_size=30)


@given(PATHS, st.randoms())
def test_stems_are_plain_distinct_and_independent_of_order(paths, chance):
    stems = dict(zip(paths, assign_stems(paths), strict=True))
    assert all(re.fullmatch("[A-Za-z0-9_-]{1,200}", stem) for stem in stems.values())
    assert len({stem.lower() for stem in stems.values()}) == len(paths)
    chance.shuffle(paths)
    assert dict(zip(paths, assign_stems(paths), strict=True)) == stems


def test_a_plain_stem_is_kept():
    assert assign_stems(["n01/val_0001.JPEG", "a-B.png"]) == ["val_0001", "a-B"]


def test_a_made_stem_does_not_depend_on_other_samples():
    few = assign_stems(["a.v1.jpg", "cat/001.jpg", "dog/001.jpg"])
    assert (
        assign_stems(["a.v1.jpg", "cat/001.jpg", "dog/001.jpg", "a.v2.jpg", "ant/001.jpg"])[:3]
        == few
    )


def test_a_file_named_like_a_made_stem_gets_its_own():
    [made] = assign_stems(["a b.jpg"])
    assert len(set(assign_stems(["a b.jpg", f"{made}.jpg"]))) == 2
