import json
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.files import digests_by_source, jpegs, labels_by_source, read_table, write_tree
from tensormill.exports.selection import balanced

NAMES = [f"{name}/{number}.jpg" for name in ("ant", "bee", "cat") for number in range(4)]


@pytest.fixture
def export(cli):
    write_tree("data", jpegs(*NAMES) | {"notes.txt": b""})
    return lambda *flags, out="out": cli("bin", "data", out, "-j1", *flags)


def test_what_is_left_out_is_counted_and_listed(export):
    Path("val.txt").write_text("cat/3\nbee\\1.jpg\nbee/2\ncat/9\n")
    printed = export("--select", "val.txt", "--limit", "2", "--missing", "skip")

    assert labels_by_source("out") == {"bee/1.jpg": "1", "bee/2.jpg": "1"}
    reasons = Counter(row["reason"] for row in read_table("out/ignored.tsv"))
    assert reasons == {"left out by `select`": 9, "left out by `limit`": 1, "not an image": 1}
    summary = json.loads(Path("out/manifest.json").read_text())["summary"]
    assert (summary["exported"], summary["left_out"], summary["ignored_files"]) == (2, 10, 1)
    assert "9 images left out by `select`" in printed
    assert "1 name that the source lacks: cat/9" in printed
    assert "the first 2 cover 1 of the 2 classes" in printed


def test_raising_a_limit_makes_only_the_new_tensors(export):
    export(out="whole")
    export("--limit", "{count: 3, seed: 1}")
    assert sorted(labels_by_source("out").values()) == ["0", "1", "2"]
    assert "3 tensors kept, 3 made" in export("--limit", "{count: 6, seed: 1}")
    assert digests_by_source("out").items() <= digests_by_source("whole").items()
    assert {p.name for p in Path("out/bin").iterdir()} < {
        p.name for p in Path("whole/bin").iterdir()
    }
    assert "6 tensors kept, 6 made" in export("--limit", "99")


@given(st.lists(st.integers(0, 4), min_size=1, max_size=30), st.integers(1, 30), st.integers(0, 9))
def test_a_balanced_choice_is_even_and_only_grows(labels, count, seed):
    labelled = [(str(place), label) for place, label in enumerate(labels)]
    chosen = balanced(labelled, count, seed)
    assert chosen == balanced(labelled[::-1], count + 1, seed)[:count]
    sizes, taken = Counter(labels), Counter(labels[int(source)] for source in chosen)
    assert all(taken[c] == sizes[c] or taken[c] >= max(taken.values()) - 1 for c in sizes)


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("dog/1\n", (), "names no file of the source"),
        ("1.jpg\n", (), "1.jpg could be ant/1.jpg, bee/1.jpg, cat/1.jpg"),
        ("ant/1 val\nbee/1 train\n", ("--select-where", "test"), "column 2: train, val"),
        ("ant/1,a,a\nbee/1,b,a\n", ("--select-where", "a"), "as in 2=a"),
    ],
)
def test_a_selection_that_does_not_fit_is_refused(export, cli, text, flags, message):
    Path("val.txt").write_text(text)
    assert message in cli.refuses("bin", "data", "out", "--select", "val.txt", *flags)


def test_a_list_of_all_splits_is_not_taken_in_silence(export):
    Path("all.csv").write_text("file,split\nant/1.jpg,train\nbee/1.jpg,val\n")
    assert "set `select_where`, as to split=val" in export("--select", "all.csv")
    printed = export("--select", "all.csv", "--select-where", "Val")
    assert "with other values were not selected: train" in printed
    assert list(labels_by_source("out")) == ["bee/1.jpg"]


def test_a_moved_result_is_checked_and_read_without_tensormill(export):
    export("--info-prefix", "bin", "--outputs", "qnn,checksums", "--calibration", "3")
    board = Path("out").rename("board")
    check = ["sha256sum", "--check", "--quiet", "SHA256SUMS"]
    assert subprocess.run(check, cwd=board).returncode == 0
    paths = [line.split()[1] for line in (board / "prep_bin.info").read_text().splitlines()]
    for name in ("input_list.txt", "calibration/input_list.txt"):
        paths += (board / name).read_text().split()
    assert len(paths) == 27
    assert all((board / path).is_file() for path in paths)

    (board / paths[0]).write_bytes(b"")
    assert paths[0] in subprocess.run(check, cwd=board, capture_output=True, text=True).stdout


def summary():
    return json.loads(Path("out/manifest.json").read_text())["summary"]


@pytest.mark.parametrize(
    "text",
    [
        "ant/gone\nant/1\nbee/lost\n",
        "ant/long gone\nant/1\nbee/lost\n",
        "Test split\nant/gone.jpg\nant/1.jpg\nbee/lost.jpg\nant/gone.jpg\nTotal: 3\n",
        '["ant/gone", "ant/1", "bee/lost"]',
    ],
)
def test_selected_samples_that_are_missing_stop_the_export(export, cli, text):
    Path("val.txt").write_text(text)
    refusal = cli.refuses("bin", "data", "out", "--select", "val.txt")
    assert "val.txt names 2 samples that the source lacks" in refusal
    assert not Path("out/manifest.json").exists()
    export("--select", "val.txt", "--missing", "skip")
    assert (summary()["exported"], summary()["missing"]) == (1, 2)


def test_a_label_file_may_go_beyond_what_is_selected(export, cli):
    Path("all.txt").write_text("".join(f"{name} 1\n" for name in [*NAMES, "train/x.jpg"]))
    Path("val.txt").write_text("ant/1\n")
    assert "\n  train/x.jpg" in cli.refuses("bin", "data", "out", "--labels", "all.txt")
    export("--labels", "all.txt", "--select", "val.txt")
    assert "missing" not in summary()
