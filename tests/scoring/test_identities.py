"""Who is in an image, as datasets and users say it."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from support.files import encoded, noise, read_table, write_tree
from support.scoring import RAW, export, refusal, score, write_results
from tensormill.core.errors import UserError
from tensormill.scoring.tasks.image_lists import read_pairs

RETRIEVE = {"task": "retrieval"}
VERIFY = {"task": "verification", "truth": "pairs.txt"}
MARKET = "{person:04}_c{camera}s1_{shot:06}_00.png"
VERI = "{person:04}_c{camera:03}_{shot:08}_0.png"
MSMT = "{person:04}/{person:04}_{shot:03}_{camera:02}_0303morning_0015_0.png"
LAYOUTS = {
    "market": ("query/" + MARKET, "bounding_box_test/" + MARKET),
    "veri": ("VeRi/image_query/" + VERI, "VeRi/image_test/" + VERI),
    "msmt in folders": ("query/" + MSMT, "gallery/" + MSMT),
    "msmt as published": ("test/" + MSMT, "test/" + MSMT),
    "other folders": ("Query/cam{camera}/" + MARKET, "test/cam{camera}/" + MARKET),
}


@pytest.fixture(autouse=True)
def _no_pictures(monkeypatch):
    monkeypatch.setattr("tensormill.scoring.score._DRAWN", 0)  # for speed


def embedded(cli, vectors, *flags, recipe=RAW):
    images = {name: encoded(noise(seed, (4, 4)), "PNG") for seed, name in enumerate(vectors)}
    tensors = export(cli, write_tree("data", images), recipe, *flags)
    write_results(tensors, lambda one, _: [np.float32(vectors[one.source])], "npy")
    return tensors


def finds_nothing(cli, tensors, **keys):
    rng = np.random.default_rng(1)
    write_results(tensors, lambda *_: [rng.normal(size=16).astype("f4")], "npy")
    return score(cli, **keys, allow_chance=True)


def shots(layout):
    """Six people. Each has a query from camera 1, and two more images from each of three."""
    query, gallery = LAYOUTS[layout]
    found = {}
    for person in range(1, 7):
        for shot, camera in enumerate((1, 1, 1, 2, 2, 3, 3)):
            name = (gallery if shot else query).format(person=person, camera=camera, shot=shot)
            found[name] = person, camera
    return found


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_sets_and_cameras(cli, layout):
    seen = shots(layout)
    keys = dict(RETRIEVE)
    if layout == "msmt as published":
        lines = [f"{name.removeprefix('test/')} {person}\r\n" for name, (person, _) in seen.items()]
        Path("list_query.txt").write_text("".join(lines[::7]), "utf-8-sig")
        keys["query_list"] = "list_query.txt"
    rng = np.random.default_rng(0)
    people, cameras = rng.normal(size=(7, 16)), rng.normal(size=(4, 16)) * 0.8
    vectors = {
        name: people[person] + cameras[camera] + rng.normal(size=16) * 0.8
        for name, (person, camera) in seen.items()
    }
    tensors = embedded(cli, vectors)
    found = score(cli, **keys)
    assert (found["queries"], found["gallery"], found["camera_count"]) == (6, 36, 3)
    assert "queries: 6 images in " in found["notes"][0]
    # As torchreid's eval_market1501 gives them.
    assert (found["map"], found["rank1"]) == pytest.approx((0.448839, 1 / 3), abs=1e-6)
    assert score(cli, **keys, cameras=False)["map"] > found["map"]

    write_results(tensors, lambda one, _: [np.float32(people[seen[one.source][0]])], "npy")
    assert score(cli, **keys)["map"] == 1
    assert finds_nothing(cli, tensors, **keys)["map"] < 0.5


def test_lists_must_fit_the_export(cli):
    seen = shots("msmt as published")
    embedded(cli, {name: np.eye(7)[person] for name, (person, _) in seen.items()})
    assert "`query_list` names the queries" in score(cli, **RETRIEVE)["assumed"][-1]
    names = list(seen)
    Path("q.txt").write_text("Queries\n" + "\n".join([*names[::7], "gone.jpg 3"]))
    Path("g.txt").write_text("\n".join(names[3::7]))
    keys = RETRIEVE | {"query_list": "q.txt", "gallery_list": "g.txt"}
    assert "gone.jpg" in refusal(cli, **keys)
    found = score(cli, **keys, partial=True)
    assert (found["map"], found["gallery"], found["left_out"]) == (1, 6, 1)


@pytest.mark.parametrize("in_folders", [False, True])
def test_labels_outrank_names_that_only_look_like_identities(cli, in_folders):
    """The names hold a frame and a camera, and each camera sees one person."""
    people = {
        f"{person if in_folders else 'all'}/00{frame}_c{camera}.png": person
        for frame in (1, 2, 3)
        for camera, person in enumerate(("ann", "train"), 1)
    }
    Path("labels.txt").write_text("".join(f"{name} {people[name]}\n" for name in people))
    flags = ("--unlabelled", "fail") if in_folders else ("--labels", "labels.txt")
    embedded(cli, {name: (len(people[name]), int(name[-8]) / 9) for name in people}, *flags)
    found = score(cli, **RETRIEVE)
    assert (found["map"], found["camera_count"]) == (1, 0)
    assert "`identities: names`" in found["assumed"][-1]
    assert score(cli, **RETRIEVE, identities="names")["map"] < 0.5
    assert "set `cameras: false`" in refusal(cli, **RETRIEVE, cameras=True)


def test_a_corrected_label_keeps_the_cameras(cli):
    people = {name: person for name, (person, _) in shots("market").items()}
    people[list(people)[3]] = 2
    Path("labels.txt").write_text("".join(f"{name} {people[name] + 10}\n" for name in people))
    embedded(cli, {name: np.eye(7)[people[name]] for name in people}, "--labels", "labels.txt")
    found = score(cli, **RETRIEVE)
    assert (found["map"], found["camera_count"]) == (1, 3)
    assert "as for 1 image " in found["assumed"][-1]


def test_folders_of_sets_and_cameras_are_no_identities(cli):
    seen = {f"cam{c}/000{p}_c{c}_0.png": np.eye(4)[p] for p in range(4) for c in (1, 2)}
    embedded(cli, seen, "--labels", "folders")
    found = score(cli, **RETRIEVE)
    assert (found["map"], found["settings"]["identities"]) == (1, "names")


def face(person, shot):
    return f"Face_{person}_{shot:04}.png"


PAIRS = [(person, person, 1) for person in range(20)] + [(n, (n + 1) % 20, 0) for n in range(20)]
PAIR_FORMS = {
    "lfw": lambda a, b, same: f"Face_{a}\t1\t2\n" if same else f"Face_{a}\t1\tFace_{b}\t2\n",
    "one line": lambda a, b, same: f"{face(a, 1)},{face(b, 2)},{bool(same)}\n",
    "more columns": lambda a, b, same: f"{a};{face(a, 1)};{face(b, 2)};{same};checked\n",
    "cplfw": lambda a, b, same: f"{face(a, 1)} {same}\n{face(b, 2)} {same}\n",
    "calfw": lambda a, b, same: "{1} {0}\n{2} {0}\n".format(
        a // 2 + 1 if same else 0, face(a, 1), face(b, 2)
    ),
}


def faces(spread):
    rng = np.random.default_rng(0)
    people = rng.normal(size=(20, 16))
    return {face(n, k): people[n] + rng.normal(size=16) * spread for n in range(20) for k in (1, 2)}


@pytest.mark.parametrize("form", PAIR_FORMS)
def test_each_form_of_pairs(cli, form):
    Path("pairs.txt").write_text("".join(PAIR_FORMS[form](*pair) for pair in PAIRS))
    tensors = embedded(cli, faces(0))
    found = score(cli, **VERIFY)
    assert (found["count"], found["accuracy"]) == (40, 1)
    assert finds_nothing(cli, tensors, **VERIFY)["accuracy"] < 0.7


def test_each_fold_of_cplfw_has_both_kinds(cli):
    Path("pairs.txt").write_text("".join(PAIR_FORMS["cplfw"](*pair) for pair in PAIRS))
    embedded(cli, faces(1))
    assert score(cli, **VERIFY)["accuracy"] == 0.95  # as insightface's calculate_roc gives it
    truths = [row["truth"] for row in read_table("score/predictions.tsv")]
    assert truths == ["same", "same", "different", "different"] * 10
    Path("pairs.txt").write_text("".join(PAIR_FORMS["cplfw"](*pair) for pair in PAIRS[:20]))
    assert "Give pairs of both kinds" in refusal(cli, **VERIFY)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a.jpg 1\nb.jpg 0\nc.jpg 0\nd.jpg 0\n", "lines 1 and 2 are one pair"),
        ("a.jpg 1\nb.jpg 1\nc.jpg 0\n", "line 3 is left over"),
        ("a.jpg b.jpg 1\nc.jpg 0\n", "line 2: only one image"),
        ("a.jpg 3 1\n", "line 1: not a pair"),
        ("Pairs\n", "needs LFW's pairs"),
    ],
)
def test_broken_pairs_are_refused(text, cause):
    with pytest.raises(UserError, match=cause):
        read_pairs("pairs.txt", text)


@pytest.mark.parametrize("layout", ["chw", "hwc"])
def test_a_mirrored_copy_follows_each_image(cli, layout):
    write_tree("data", {"a.png": encoded(noise(size=(6, 8)), "PNG")})
    recipe = f"{{extends: yolo, size: 16, pad_anchor: top-left, layout: {layout}, mirror: true}}"
    tensors = export(cli, "data", recipe)
    own, copy = (tensors.tensors(sample)["input"] for sample in tensors.samples)
    assert np.array_equal(copy, np.flip(own, layout.index("w")))
    assert [frame.left for frame in tensors.frames] == [0, 4]
    write_results(tensors, lambda *_: [np.zeros((16, 16), "i8")], "npy")
    write_tree("masks", {"a.png": encoded(Image.new("L", (6, 8)), "PNG")})
    assert "Export without `mirror`" in refusal(cli, task="segmentation", truth="masks", classes=2)


def test_mirrored_embeddings_are_added_before_they_are_normalised(cli):
    """An image's own is three times as far off as the truth is long, and its copy makes up."""
    Path("pairs.txt").write_text("".join(PAIR_FORMS["cplfw"](*pair) for pair in PAIRS))
    truths, blurred = faces(0), faces(3)
    embedded(cli, blurred)
    plain = score(cli, **VERIFY, allow_chance=True)
    assert (plain["settings"]["mirror"], plain["accuracy"] < 0.8) == (False, True)
    assert "Add `mirror: true` to its recipe" in refusal(cli, **VERIFY, mirror=True)

    tensors = export(cli, "data", "{steps: [{mirror: true}, {layout: chw}]}")
    copies = set(tensors.samples[1::2])

    def embedding(sample, _):
        own = blurred[sample.source]
        return [np.float32(truths[sample.source] - own if sample in copies else own)]

    write_results(tensors, embedding, "npy")
    found = score(cli, **VERIFY)
    assert (found["settings"]["mirror"], found["accuracy"]) == (True, 1)
    assert score(cli, **VERIFY, mirror=False, allow_chance=True)["accuracy"] == plain["accuracy"]
