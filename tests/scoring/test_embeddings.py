from pathlib import Path

import numpy as np
import pytest

from support.files import jpegs, read_table, write_tree
from support.scoring import export, refusal, score, write_results

TINY = "{extends: tresnet, size: 8}"


def embedded(cli, positions, *flags):
    tensors = export(cli, write_tree("data", jpegs(*positions)), TINY, *flags)
    write_results(tensors, lambda one, _: [np.float32(positions[one.source])], "npy")


def test_reidentification_follows_market_1501s_rules(cli):
    gallery = {
        "0001_c1s1_1": 0.1,  # the query's own camera
        "-1_c2s1_1": 0.2,  # junk
        "0000_c2s1_1": 1,  # a distractor
        "0001_c2s1_1": 2,
        "0002_c2s1_1": 3,
        "0001_c3s1_1": 4,
    }
    places = {f"bounding_box_test/{name}.jpg": x for name, x in gallery.items()}
    places |= {"query/0001_c1s1_9.jpg": 0, "query/0002_c1s1_9.jpg": 3, "query/0003_c1s1_9.jpg": 9}
    places["bounding_box_train/0001_c5s1_1.jpg"] = 0
    embedded(cli, {name: (x, 1) for name, x in places.items()})
    found = score(cli, task="retrieval")
    assert (found["count"], found["unmatched_queries"]) == (2, 1)
    assert (found["rank1"], found["rank5"]) == (0.5, 1)
    assert found["map"] == pytest.approx(((1 / 2 + 2 / 4) / 2 + 1) / 2)


def test_with_class_folders_each_image_searches_the_others(cli):
    places = {"a/1.jpg": (1, 0), "a/2.jpg": (9, 0), "b/3.jpg": (0, 1), "b/4.jpg": (0, 2)}
    embedded(cli, places, "--unlabelled", "fail")
    assert score(cli, task="retrieval")["rank1"] == 0.75
    assert score(cli, task="retrieval", normalize=True)["rank1"] == 1
    write_results(export(cli, "data", TINY), lambda *_: [np.zeros(8, "f4")])
    assert "does not say who is in its images" in refusal(cli, task="retrieval")


def test_lfws_pairs_are_judged_at_the_other_folds_threshold(cli):
    """Same pairs are 0.1 radians apart, and one 1.0. Judged alone, its fold would get it right."""
    angles = {}
    for n in range(10):
        angles |= {f"P{n}/P{n}_0001.jpg": 2 * n, f"P{n}/P{n}_0012.jpg": 2 * n + (0.1 if n else 1)}
    embedded(cli, {name: (3 * np.cos(a), 3 * np.sin(a)) for name, a in angles.items()})
    lines = [f"P{n}\t1\t12\nP{n}\t1\tP{abs(n - 1)}\t1\n" for n in range(10)]
    Path("pairs.txt").write_text("10\t1\n" + "".join(lines))
    keys = {"task": "verification", "truth": "pairs.txt"}
    found = score(cli, **keys)
    assert (found["count"], found["accuracy"]) == (20, 19 / 20)
    assert read_table("score/predictions.tsv")[0]["answer"] == "different"

    Path("pairs.txt").write_text("".join(lines) + "P1/P1_0001.jpg nobody.jpg 0\n")
    assert "line 21: the export lacks" in refusal(cli, **keys)
    found = score(cli, **keys, partial=True)
    assert (found["partial"], found["left_out"]) == (True, 1)


@pytest.mark.parametrize(
    "form",
    ["{} {} {}\n", "{}\t{}\t{}\r\n", '"{}","{}",{}\n\n', "{}; {}; {};\n", "| {} | {} | {} |\n"],
)
def test_lists_of_pairs_as_people_save_them(cli, form):
    embedded(cli, {"a1.jpg": (1, 0), "a2.jpg": (1, 0.1), "b1.jpg": (0, 1)})
    rows = [("left", "right", "same")] + [("a1.jpg", "a2.jpg", 1), ("a1.jpg", "b1.jpg", 0)] * 5
    Path("pairs.txt").write_text(
        "Pairs\n" + "".join(form.format(*row) for row in rows), "utf-8-sig"
    )
    found = score(cli, task="verification", truth="pairs.txt")
    assert (found["count"], found["accuracy"]) == (10, 1)


def test_another_models_embeddings_are_not_taken_for_those_of_other_images(cli):
    write_tree("data", jpegs(*(f"{n // 2}/{n}.jpg" for n in range(40))))
    tensors = export(cli, "data", TINY, "--unlabelled", "fail")
    for seed, folder in enumerate(("cpu", "npu")):
        people = np.random.default_rng(seed).normal(size=(20, 500)).astype("f4")
        write_results(tensors, lambda one, _, rows=people: [rows[one.label]], "bin", folder)
    found = score(cli, task="retrieval", against="cpu")
    assert (found["rank1"], found["against"]["cosine_mean"]) == (1, pytest.approx(0, abs=0.1))
