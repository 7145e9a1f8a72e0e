import socket
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.files import jpeg, read_table, read_tree, write_tree
from support.ocr_data import (
    ALPHABET,
    FLAWED,
    config,
    fixed_config,
    lines_of,
    make_flawed_project,
    make_project,
    report,
    rows,
    said,
    transparent_png,
    write_database,
)

CLEAN = "img/0.jpg\t图片\nimg/1.jpg\t上海 a\nimg/2.jpg\tb\n"
AS_LMDB = ("-o", "Train.dataset.name=LMDBDataSet", "Train.dataset.data_dir=db")


def fixed_labels():
    return Path("out/fixed/train.txt").read_bytes().decode()


@pytest.mark.parametrize("kind", FLAWED)
def test_each_line_gets_its_verdict_and_fixed_is_clean(preflight, kind):
    make_flawed_project(kind, "data")
    before = read_tree("data")
    preflight.passes("--source", "data", config="data/rec.yml")
    found = [(row["line"], row["verdict"], row["reason"]) for row in rows()]
    assert found == [(str(n), *line[1:]) for n, line in enumerate(FLAWED[kind], 1)]
    assert {row["file"] for row in rows()} == {"train.txt"}
    assert read_tree("data") == before

    kept = sum(row["in_fixed"] == "yes" for row in rows())
    again = preflight.passes_once_fixed()["data"]["Train"]
    assert again["lines"] == again["used"] == kept


def test_the_repairs_keep_what_the_lines_meant(preflight):
    make_flawed_project("rec")
    preflight.passes()
    for line in ("0.jpg\tfirst", "2.jpg\ta, b", "2.jpg\tcut here", "2.jpg\tscore", "3.jpg\tdrive"):
        assert f"img/{line}\n" in fixed_labels()
    assert Path("out/fixed/dict.txt").read_text() == lines_of(ALPHABET + ",é€")
    counts = {row["character"]: row for row in read_table("out/characters.tsv")}
    assert (counts["€"]["class"], counts["€"]["train"], counts["a"]["class"]) == ("", "2", "1")


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode("gbk"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace("\t", ";").encode(),
        CLEAN.replace("\t", "    ").encode(),
        CLEAN.replace("\n", "\tchecked\n").encode(),
        ('"' + CLEAN.replace("\t", '"\t"').replace("\n", '"\n"'))[:-1].encode(),
        CLEAN.replace("img/", "").encode(),
        CLEAN.replace("img/", "/home/someone/train_data/img/").encode(),
        f"file\tlabel\n\n{CLEAN}\n\x1a".encode(),
    ],
    ids=range(12),
)
def test_a_file_as_people_save_it_is_repaired_to_the_clean_one(preflight, data):
    make_project(data)
    with suppress(SystemExit):
        preflight.passes()
    assert fixed_labels() == CLEAN
    assert all(error["repaired"] for error in report()["errors"])
    preflight.passes_once_fixed()


def test_a_named_encoding(preflight):
    make_project("img/0.jpg\t東京\n".encode("cp932"))
    assert "RecursionError" in preflight.fails("--label-encoding", "cp932")
    assert fixed_labels() == "img/0.jpg\t東京\n"


@pytest.mark.parametrize(
    "labels",
    [
        {"上海": "gbk", "图片": "gbk", "北京": "gbk"},  # 图片 is valid UTF-8 too
        {"上海": "gbk", "北京": "gbk", "猫": "utf-8"},
        {"Käse": "cp1252", "café": "cp1252", "Öl": "utf-8"},
        {"β": "utf-8", "ä": "utf-8"},
    ],
    ids=range(4),
)
def test_each_label_is_read_as_it_was_written(preflight, labels):
    lines = {f"img/0.jpg\t{label}\n": encoding for label, encoding in labels.items()}
    make_project(b"img/1.jpg\tab\n" + b"".join(map(str.encode, lines, lines.values())))
    preflight.passes()
    assert fixed_labels() == "img/1.jpg\tab\n" + "".join(lines)
    first, encoding = next(iter(labels.items()))
    notice = f"({first})). If that encoding is wrong, set label_encoding"
    assert (notice in said("warnings")) == (encoding != "utf-8")


def test_an_image_is_never_guessed_at(preflight):
    make_project(
        "img/0.jpg\tab\nimg/top.jpg\tab\n0.jpg\tab\n", **{"top.jpg": jpeg(), "b/0.jpg": jpeg()}
    )
    preflight.passes()
    assert [row["reason"] for row in rows()] == ["", "missing image", "missing image"]


def test_an_address_is_never_fetched_nor_its_secret_kept(preflight):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://me:hush@127.0.0.1:{server.getsockname()[1]}/a.jpg?key=hush"
        make_project(f'img/0.jpg\tab\n{address}\tab\n["{address}"]\tab\n{address}\n')
        printed = preflight.passes()
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert [row["reason"] for row in rows()][1:3] == ["address, not fetched"] * 2
    assert b"hush" not in b"".join(read_tree("out").values()) + printed.encode()


def test_ratios_round_to_even_and_survive_the_repair(preflight):
    ten = lines_of(f"img/{place}.jpg\tab" for place in range(10))
    make_project(ten, **{"b.txt": ten, "c.txt": ten})
    files = "Train.dataset.label_file_list=[train.txt, b.txt, c.txt]"
    preflight.passes("--ranks", 2, "-o", files, "Train.dataset.ratio_list=[1, 0.25, 0.01]")
    assert report()["batches"]["Train"] == {"samples": 12, "ranks": 2, "sizes": [1], "per_rank": 6}
    assert {row["reason"] for row in rows() if row["file"] == "c.txt"} == {"ratio_list takes none"}
    assert fixed_config()["Train"]["dataset"]["ratio_list"] == [1, 0.25, 0.01]
    assert "--devices 0,1" in Path("out/fixed/train.sh").read_text()


@pytest.mark.parametrize(
    ("train", "cause"),
    [
        ("", "is empty"),
        ("img/none.jpg\tab\n", "RecursionError"),
        (f"img/0.jpg\t{'a' * 20}\n", "no line that teaches"),
        ("img/0.jpg\tab\n" + "\n" * 2000, "drops so many"),
        (b"PK\x03\x04", "spreadsheet"),
    ],
    ids=range(5),
)
def test_data_that_teaches_nothing_fails(preflight, train, cause):
    make_project(train)
    assert cause in preflight.fails()


@pytest.mark.parametrize(
    ("data", "loads", "cause"),
    [
        (lines_of("ab上海").encode("utf-8-sig"), True, "byte-order mark"),
        (lines_of("ab上海").encode("gbk"), False, "not in UTF-8"),
        (lines_of("ab上海").replace("\n", " \r\n").encode(), False, "beside a character"),
    ],
    ids=range(3),
)
def test_flawed_dictionaries(preflight, data, loads, cause):
    make_project(**{"dict.txt": data})
    assert cause in (preflight.passes if loads else preflight.fails)()
    assert Path("out/fixed/dict.txt").read_text() == lines_of("ab上海")
    assert preflight.passes_once_fixed()["dictionary"]["classes"] == 6


def test_no_dictionary_means_lower_case_and_no_space(preflight):
    make_project("img/0.jpg\tAb\nimg/1.jpg\tA b\n")
    preflight.passes("-o", "Global.character_dict_path=")
    assert [row["trained_as"] for row in rows()] == ["ab", "ab"]
    assert report()["dictionary"]["classes"] == 37
    assert preflight.passes_once_fixed()["dictionary"]["classes"] == 38


def test_unquoted_class_names_match_nothing(preflight):
    make_flawed_project("cls")
    assert "Quote them" in preflight.fails("-o", "Global.label_list=[0, 180]")
    assert preflight.passes_once_fixed()["data"]["Train"]["used"] == 2


def test_lines_need_sizes_under_ds_width(preflight):
    document = config()
    document["Train"]["dataset"] |= {"name": "MultiScaleDataSet", "ds_width": True}
    make_project("img/0.jpg\tab\t48\t40\nimg/1.jpg\tba\n", document)
    assert "no width and height" in preflight.fails()
    assert fixed_labels() == "img/0.jpg\tab\t48\t40\nimg/1.jpg\tba\t48\t40\n"


def test_a_sound_database_is_not_copied(preflight):
    make_project()
    write_database("db/a", [(b"ab", jpeg(1)), ("é".encode(), jpeg(2))])
    write_database("db/b", [(b"ba", jpeg(3))])
    preflight.passes(*AS_LMDB)
    assert [(row["file"], row["line"]) for row in rows()] == [
        ("db/a", "1"),
        ("db/a", "2"),
        ("db/b", "1"),
    ]
    assert fixed_config()["Train"]["dataset"]["data_dir"] == str(Path("db").absolute())
    assert preflight.passes_once_fixed()["data"]["Train"]["used"] == 3


def test_a_flawed_database_is_copied_and_repaired(preflight):
    make_project()
    samples = [
        (b"a", jpeg(1)),
        ("上海".encode("gbk"), jpeg(2)),
        (b"b", None),
        (b"b", transparent_png()),
    ]
    write_database("db", samples, first=0)
    assert "Training stops there" in preflight.fails(*AS_LMDB)
    reasons = [row["reason"].split(";")[0] for row in rows()]
    assert reasons == [
        "counted from 0",
        "not UTF-8",
        "missing image",
        "transparent image",
        "no label",
    ]
    preflight.passes_once_fixed()
    assert [row["trained_as"] for row in rows(out="again")] == ["a", "上海", "b"]


@pytest.mark.parametrize("damage", ["cut", "text", "stray"])
def test_a_damaged_database_is_named(preflight, damage):
    make_project()
    write_database("db/a", [(b"ab", jpeg(seed)) for seed in range(9)])
    data = Path("db/a/data.mdb").read_bytes()
    files = {"cut": {"a/data.mdb": data[:16384]}, "text": {"a/data.mdb": b"x" * 9000}}
    write_tree("db", files.get(damage, {"notes/readme": b""}))
    preflight.fails(*AS_LMDB)
    assert ("db/notes" if damage == "stray" else "db/a") in said("errors")


_PIECES = [
    b"img/0.jpg",
    b"img\\1.jpg",
    b"\t",
    b"\n",
    b"\r",
    b" ",
    b",",
    b'"',
    b"[",
    b"]",
    b"a",
    b"\0",
]
_PIECES += [b"\xef\xbb\xbf", b"\xff", "片".encode(), "片".encode("gbk"), b"img/0.jpg\ta"]


@settings(max_examples=20)
@given(st.lists(st.sampled_from(_PIECES), max_size=40).map(b"".join))
def test_whatever_the_lines_hold_those_in_fixed_are_used(preflight, data):
    make_project(b"img/0.jpg\tab\n" * 9 + data)
    preflight.passes()
    assert len(rows()) == len((b"\n" * 9 + data).removesuffix(b"\n").split(b"\n"))
    again = preflight.passes_once_fixed()["data"]["Train"]
    assert again["used"] == again["lines"]


@pytest.mark.parametrize("name", ["TextRecDataset", "MSTextRecDataset"])
def test_paddlexs_datasets_are_read(preflight, name):
    document = config()
    document["Train"]["dataset"]["name"] = name
    if name.startswith("MS"):
        del document["Train"]["dataset"]["transforms"][2]
        document["Train"]["sampler"] = {"name": "MultiScaleSampler", "scales": [[96, 32]]}
    make_project(document=document)
    preflight.passes()
    assert fixed_config()["Train"]["dataset"]["name"] == name
    make_project("img/none.jpg\tab\n", document)
    assert "missing image" in preflight.fails()


def test_a_dataset_in_the_wrong_case_is_repaired(preflight):
    make_project()
    assert "Write SimpleDataSet" in preflight.fails("-o", "Train.dataset.name=SimpleDataset")
    preflight.passes_once_fixed()


def test_a_missing_dictionary_gives_no_class_count(preflight):
    make_project()
    Path("dict.txt").unlink()
    printed = preflight.fails()
    assert "classes" not in printed
    assert report()["repairs"][0].startswith("a new dictionary of the labels' 2 characters")
    for name in ("train.txt", "val.txt"):
        Path(name).unlink()
    preflight.fails()
    assert (report()["dictionary"], report()["repairs"]) == (None, [])
    assert not Path("out/fixed/dict.txt").exists()


@pytest.mark.parametrize("written", ["arabic_dict.txt", "arabic/chars.txt"])
def test_arabic_stays_reversed(preflight, written):
    make_project("img/0.jpg\tباب\n", **{written: lines_of("abا")})
    preflight.passes("-o", f"Global.character_dict_path={written}")
    path = Path(fixed_config()["Global"]["character_dict_path"])
    assert path.name == "arabic_dict.txt"
    assert path.read_text() == lines_of("abاب")
    assert "reverses" not in said("warnings")


def test_a_result_folder_that_would_reverse_the_text_is_warned_of(preflight):
    make_project()
    assert "reverses the text" in preflight.passes(out="arabic_run")
    assert "reverses" not in preflight.passes()


def test_settings_that_follow_the_dictionary_are_announced(preflight):
    make_project("img/0.jpg\tA b\n")
    unset = ("Global.character_dict_path=", "Global.use_space_char=false")
    printed = preflight.passes("-o", *unset, "Global={character_type: en}")
    for change in ("replaces the built-in", "use_space_char is true", "character_type is ch"):
        assert change in printed
