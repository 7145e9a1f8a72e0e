import json
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from support.archives import devkit, zip_bytes
from support.files import jpegs, labels_by_source, read_table, sha256, write_tree
from tensormill.core.errors import UserError
from tensormill.exports.listing import list_samples
from tensormill.images.samples import IMAGES
from tensormill.labels.assign import label_images
from tensormill.labels.classes import read_class_list
from tensormill.labels.from_file import Labeller
from tensormill.labels.given import Given, LabelOptions
from tensormill.sources.limits import SourceLimits
from tensormill.sources.stage import stage
from tensormill.sources.tree import open_tree
from tensormill.tables.names import NameMatcher

SOURCES = ["a.jpg", "b c.JPEG", "sub/猫.png"]
WNIDS = "n00000003 tench, Tinca tinca\nn00000001 crane\nn00000007 white shark\nn00000005 crane\n"


def read(text, sources=SOURCES, classes=None, column=None, **options):
    listed = classes and read_class_list("classes.txt", classes)
    labeller = Labeller(NameMatcher(sources), listed, LabelOptions(column, **options))
    return labeller.from_file(Given("labels.txt", text, ""))


def refusal(text, **options):
    with pytest.raises(UserError) as error:
        read(text, **options)
    return str(error.value)


@pytest.mark.parametrize(
    "text",
    [
        "a.jpg 5\nb c.JPEG 0\n猫.png 12",
        "a.jpg\t5\t\n\n\nb c.JPEG\t0\t\n\t\t\nsub/猫.png\t12\t\n",
        "image,label\n猫.png,12\na.jpg,5\nb c.JPEG,0\n",
        'sep=;\n"Label";"File name"\n"5,0";"a.jpg"\n"0,0";"b c.JPEG"\n"12,0";"猫.png"\n',
        "Validation labels, 2026\n\nimage,label\na.jpg,5.0\nb c.JPEG,0.0\nimage,label\n猫.png,12.0",
        "# made by a script\nD:\\data\\a.jpg 5\n./b c.JPEG   0\n# end\nval\\sub\\猫.png 12",
        ",path,target,split\n0,a,5,val\n1,B C,0,val\n2,猫,12,val\n",
        "文件名，类别\nA.JPG，５\nb c.jpg，０\n猫.png，１２",
        "file,class_name,label\na.jpg,cat,5\nb c.JPEG,dog,0\n猫.png,eel,12",
        "| image | label |\n|---|---|\n| a.jpg | 5 |\n| b c.JPEG | 0 |\n| 猫.png | 12 |",
        '"a.jpg,5"\n"b c.JPEG,0"\n"猫.png,12"\n"a.jpg,5"',
        "a.jpg 5.000000e+00\nb c.JPEG 0.000000e+00\n猫.png 1.2E+01",
        "a.png 9\na.jpg 5\nb c.JPEG 0\n猫.png 12\nTotal: four\n",
        "name split label\na.jpg val 5\nb c.JPEG val 0\n猫.png val 12",
        "1,a.jpg,5\n2,b c.JPEG,0\n3,猫.png,12",
        '{"a.jpg": 5, "b c.JPEG": "0", "sub/猫.png": 12}',
        '{"a.jpg": {"label": 5, "w": 1}, "b c": {"label": 0, "w": 2}, "猫": {"label": 12}}',
        '{"5": ["a"], "0": ["b c"], "12": ["sub/猫"]}',
        '{"files": ["a.jpg", "b c.JPEG", "猫.png"], "labels": [5, 0, 12], "by": ["me"]}',
        '[["a.jpg", 5], ["b c.JPEG", 0], ["猫.png", 12]]',
        '{"data": [{"f": "a.jpg", "y": 5}, {"f": "b c", "y": 0}, {"f": "猫", "y": 12}], "v": [1]}',
        '{"file_name": "a.jpg", "label": 5}\n\n{"label": 0, "file_name": "b c.JPEG"}\n'
        '{"file_name": "猫.png", "label": 12, "text": "a cat"}',
    ],
    ids=lambda _: "",
)
def test_any_layout_gives_the_same_labels(text):
    assert read(text).of_samples == [5, 0, 12]


@given(
    st.lists(st.integers(0, 30), min_size=3, max_size=12),
    st.sampled_from([" ", "\t", ",", "; ", "|"]),
    st.sampled_from(["{}.jpg", "{:03}.jpg", "img_{}", "x\\{}.PNG"]),
    st.booleans(),
    st.randoms(),
)
def test_numbered_images_are_not_confused_with_labels(labels, separator, form, swap, chance):
    names = [form.format(number) for number in range(len(labels))]
    sources = [name.removeprefix("x\\") + ".jpg" * ("." not in name) for name in names]
    rows = [(name, str(label)) for name, label in zip(names, labels, strict=True)]
    chance.shuffle(rows)
    column = [int(label) for _, label in rows]
    assume(not swap or column != list(range(min(column[0], 1), len(rows) + min(column[0], 1))))
    text = "\n".join(separator.join(row[::-1] if swap else row) for row in rows)
    assert read(text, sources).of_samples == labels


@given(st.text('a.jpg,;\t "\n015#', max_size=40))
def test_any_text_gives_labels_or_a_message(text):
    try:
        assert len(read(text + "\na.jpg", ["a.jpg"]).of_samples) == 1
        assert read_class_list("classes.txt", text).names
    except UserError as error:
        message = error.message
    else:
        return
    assert message.startswith(("labels.txt", "classes.txt"))


def test_names_are_numbered_over_the_whole_file():
    labels = read("a.jpg white shark\nb c.JPEG cat 10\n猫.png cat 2\nabsent.jpg ant")
    assert labels.classes == ["ant", "cat 2", "cat 10", "white shark"]
    assert labels.of_samples == [3, 2, 1]
    assert [row["image"] for row in labels.unmatched] == ["absent.jpg"]


def test_kaggles_solution_file():
    text = (
        "ImageId,PredictionString\nval_9,n00000001 1 2 3 4 \nval_2,n00000007 85 1 499 272 \n"
        "val_1,n00000003 0 1 2 3 n00000003 4 5 6 7 \n"
    )
    sources = ["val/val_1.JPEG", "val/val_2.JPEG"]
    assert read(text, sources).of_samples == [1, 2]
    assert read(text, sources, classes=WNIDS).of_samples == [0, 2]
    assert "3 wnids were numbered from 0, not as in ImageNet" in read(text, sources).notes[0]


def test_a_class_list_takes_indexes_wnids_names_and_synonyms():
    text = "a.jpg\tTinca_tinca\nb c.JPEG\tn00000005\n猫.png\t2\n"
    assert read(text, classes=WNIDS).of_samples == [0, 3, 2]
    assert "'crane' fits classes 1, 3" in refusal(text.replace("2", "crane"), classes=WNIDS)
    assert "line 3: '4' is not listed" in refusal(text.replace("2", "4"), classes=WNIDS)
    assert "Did you mean 'cat'?" in refusal("a.jpg catt", classes="dog\ncat")


@pytest.mark.parametrize(
    "text",
    [
        "dog\nsea lion\ncat\n",
        "class\ndog,\n\n\nsea lion,\n\n\ncat,",
        "# my classes\n\n'dog'\n'sea lion'\n'cat'",
        "My classes\nindex,name\n2,cat\n0,dog\n1,sea lion",
        "name;id;checked\ncat;2;yes\ndog;0;no\nsea lion;1;no",
        "dog\t0\ncat\t2\nsea lion\t1",
        "{0: 'dog',\n 1: 'sea lion',\n 2: 'cat'}",
        '["dog", "sea lion", "cat"]',
        '{"cat": 2, "dog": 0, "sea lion": 1}',
        '{"2": "cat", "0": "dog", "1": "sea lion"}',
        '{"cat": "2", "dog": "0", "sea lion": "1"}',
        '{"cat": 2.0, "dog": "0", "sea lion": 1}',
        "# names\nNAMES = {\n    0: 'dog',\n    2: 'cat',\n    1: \"sea lion\",\n}\n",
    ],
    ids=lambda _: "",
)
def test_forms_of_class_list(text):
    assert read_class_list("classes.txt", text).names == ["dog", "sea lion", "cat"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 dog\n2 cat", "not 0 to 1 once each"),
        ("My classes\n\ndog\ncat", "may be a title or class 0"),
        ("background\nn00000001 dog\nn00000002 cat", "may be a title or class 0"),
        ("\n", "lists no classes"),
        ("[]", "lists no classes"),
        ("index,name\n", "lists no classes"),
        ('[\n  "dog",\n  "cat",\n]\n', r"not valid JSON \(line [34]:"),
        ('[\n  "dog"\n  "cat"\n]\n', r"not valid JSON \(line 3:"),
        ('{"0": "dog",\n "1": "cat",}', r"not valid JSON \(line 2:"),
        ("[\n  'dog',\n  'cat'\n]", "not valid JSON"),
        ("[dog, cat]", "not valid JSON"),
        ("CLASSES = (\n  'dog',\n  'cat',\n)", "not valid JSON"),
        ("nc: 2\nnames: ['dog', 'cat']", "not valid JSON"),
        ('My classes\n[\n"dog",\n"cat"\n]', "not valid JSON"),
        ("{0: 'dog', 1: 'cat'}", "not valid JSON"),
        pytest.param("[\n" * 5000, "not valid JSON", id="deep"),
        ('{"classes": ["dog", "cat"]}', "not each class has an index"),
        ('{"dog": "1", "cat": "2"}', "not 0 to 1 once each"),
        ('{"0": "1", "1": "2", "2": "0"}', "either could be the indexes"),
    ],
)
def test_a_doubtful_class_list_is_refused(text, message):
    with pytest.raises(UserError, match=message):
        read_class_list("classes.txt", text)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ('{"crane": 0, "cat": 1, "crane": 2}', ["crane", "cat", "crane"]),
        ('{"0": "7", "1": "5"}', ["7", "5"]),
        ('{"7": "1", "5": "0"}', ["5", "7"]),
        ('{"0": 1, "1": 2, "2": 0}', ["2", "0", "1"]),
        ("[background]\ncat\n(other)", ["[background]", "cat", "(other)"]),
    ],
)
def test_odd_names_keep_their_indexes(text, names):
    assert read_class_list("classes.txt", text).names == names


@given(st.sampled_from([list, dict]), st.sampled_from([None, 0, 2]), st.data())
def test_json_that_lost_or_gained_a_mark_never_shifts_a_class(form, indent, data):
    names = ["dog", "eel", "cat"]
    text = json.dumps(names if form is list else dict(enumerate(names)), indent=indent)
    place = data.draw(st.integers(1, len(text)))
    end = data.draw(st.sampled_from(["", text[place + 1 :], "," + text[place:]]))
    with suppress(UserError):
        found = read_class_list("classes.txt", text[: max(place, 3)] + end).names
        assert len(found) == 3
        assert all(set(one) <= set(f"{name},") for one, name in zip(found, names, strict=True))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{\n"a.jpg": "cat",\n"b c.JPEG": "dog",\n"猫.png": "cat",\n}', "neither JSON nor"),
        ('{"images": [{"id": 1, "file_name": "a.jpg"}]}', "as `select` to export the images"),
        ('[{"file": "x.jpg", "label": 1}]', "names no image of the dataset"),
        ("[[1], [2], [0]]", "each needs a number of its own"),
        ("a\nb c\n", "If it lists a split, give it as `select`"),
        ("1 a.jpg\n2 b c.JPEG\n3 猫.png", "row numbers are no labels"),
        ("1 4\n2 4\n3 5", "as `image_ids`"),
        ("a.jpg 1 7\nb c.JPEG 1 8\n猫.png 1 9", "Name one as `label_column`"),
        ("file,big,red\na.jpg,1,1\nb c.JPEG,0,1\n猫.png,0,0", "Name one as `label_column`"),
        ("a.jpg 1\nb c.JPEG n/a", "no label for 2 images of 3. Add them"),
        ("a.jpg 1\nb c.JPEG 1\n猫.png 1\nx/a.jpg 2", "a.jpg: '1' on line 1, '2' on line 4"),
        ("a.jpg 1\nb c.JPEG -1\n猫.png 1", "line 2: '-1'"),
        ("a.jpg 0.5\nb c.JPEG 1.5\n猫.png 2.5", "must all be whole numbers"),
        ("a.jpg 1\nb c.JPEG 2\n猫.png dog", "line 3: 'dog'"),
        ("a.jpg cat\nb c.JPEG Cat\n猫.png dog", "line 1: 'cat' and line 2: 'Cat'"),
        ("a.jpg,1\nb c.JPEG,1,000\n猫.png,1", "line 2 has more cells"),
        ("a.jpg,1,7\nb c.JPEG,1,8\n猫.png,1,9", "Name one as `label_column`"),
        ("a.jpg 1\nb c.JPEG 1\n狗.png 1", "labels with no image (狗.png on line 3)"),
        ("490\n361\n171\n", "name the whole devkit"),
        ("x.jpg 1\ny.jpg 2", "no line with both an image of the dataset and a label"),
        ("\n\n", "is empty"),
        pytest.param("a.jpg 1," * 600, "line 1 has over 4,000 characters", id="one long line"),
    ],
)
def test_refusals_name_the_cause(text, message):
    assert message in refusal(text)


def test_one_name_for_several_images_needs_its_folder():
    sources = ["cat/001.jpg", "dog/001.jpg"]
    assert "001.jpg could be cat/001.jpg, dog/001.jpg" in refusal("001.jpg 1", sources=sources)
    assert read("dog\\001.jpg 1\nval/cat/001.jpg 2", sources).of_samples == [2, 1]


def test_a_column_can_be_named():
    text = "file,coarse,fine\na.jpg,1,7\nb c.JPEG,1,8\n猫.png,1,9"
    assert read(text, column="Fine").of_samples == read(text, column="3").of_samples == [7, 8, 9]
    assert "Did you mean 'fine'?" in refusal(text, column="fin")


@pytest.mark.parametrize(
    ("text", "column", "labels"),
    [
        ("a.jpg 1 7\nb c.JPEG 1 8\n猫.png 2 9", "2", [1, 1, 2]),
        ("a.jpg big cat\nb c.JPEG big ant\n猫.png wee ant", "3", [1, 0, 0]),
        ("a.jpg sea lion\nb c.JPEG sea cow\n猫.png red fox", "2", [2, 1, 0]),
        ("a.jpg zone 2\nb c.JPEG zone 10\n猫.png zone 1", None, [1, 2, 0]),
        ("a.jpg 727-200\nb c.JPEG A310\n猫.png 707-320", None, [1, 2, 0]),
        ("0 a.jpg\n1 b c.JPEG\n2 猫.png", "1", [0, 1, 2]),
        ("a.jpg 0\nb c.JPEG 1\n猫.png 2", None, [0, 1, 2]),
        ("file,z,w,x\na.jpg,0,0,1\nb c.JPEG,1,0,0\n猫.png,0,1,0", None, [2, 0, 1]),
        (
            "image,b,a,c,age\na,0.0,1.0,0.0,55\nb c,0.0,0.0,1.0,60\n猫,1.0,0.0,0.0,9",
            None,
            [1, 2, 0],
        ),
        ("file,big,red\na.jpg,1,1\nb c.JPEG,0,1\n猫.png,0,0", "big", [1, 0, 0]),
    ],
    ids=lambda _: "",
)
def test_columns_are_told_from_names_and_from_row_numbers(text, column, labels):
    assert read(text, column=column).of_samples == labels


def test_one_column_of_a_one_hot_file_is_not_the_label():
    text = "filename, green, ripe, rotten\na.jpg, 0, 0, 1\nb c.JPEG, 1, 0, 0\n猫.png, 0, 1, 0\n"
    assert read(text).classes == ["green", "ripe", "rotten"]
    assert read(text, classes="rotten\nripe\ngreen").of_samples == [0, 2, 1]
    assert "Remove `label_column`" in refusal(text, column="green")
    assert "0 or a 1. Correct these:\n  line 5: d.jpg, 0, n/a, 0" in refusal(f"{text}d.jpg,0,n/a,0")


@pytest.mark.parametrize(
    "text",
    [
        "a.jpg 2 0\nb c.JPEG 1\n猫.png 0",
        "a.jpg,2,0\nb c.JPEG,1\n猫.png,0",
        "a.jpg,2\nb c.JPEG,1\n猫.png,0\na.jpg,0",
        'image,labels\na.jpg,"[2, 0]"\nb c.JPEG,[1]\n猫.png,[0]',
        "image,tags\na.jpg,eel cat\nb c.JPEG,dog\n猫.png,cat",
        "image,cat,dog,eel\na.jpg,1,0,1\nb c.JPEG,0,1,0\n猫.png,1,0,0",
    ],
    ids=lambda _: "",
)
def test_several_right_labels(text):
    labels = read(text, multi_label=True)
    assert ({*labels.several["a.jpg"]}, labels.of_samples[1:]) == ({0, 2}, [1, 0])
    assert list(labels.several) == ["a.jpg"]


def test_labels_that_count_from_one():
    text = "a.jpg 3\nb c.JPEG 1\n猫.png 2"
    assert read(text).of_samples == [3, 1, 2]
    assert "set `first_label` to 1" in read(text).notes[0]
    assert "set `first_label` to 1" in refusal(text, classes="ant\nbee\ncat")
    for classes in (None, "ant\nbee\ncat"):
        assert read(text, classes=classes, first_label=1).of_samples == [2, 0, 1]
    assert "has the label 0, so" in refusal(text.replace("3", "0"), first_label=1)
    for listed in ("2 bee\n1 ant", '{"2": "bee", "1": "ant"}', "id,name\n1,ant\n2,bee"):
        assert read_class_list("classes.txt", listed, 1).names == ["ant", "bee"]


def test_the_result_names_what_does_not_match(cli):
    write_tree("data", jpegs("猫.jpg", "b.jpg"))
    Path("labels.csv").write_bytes("图片;标签\r\n猫.jpg;7\r\nabsent.jpg;3\r\n".encode("gbk"))
    assert "\n  b.jpg\n" in cli.refuses("bin", "data", "out", "--labels", "labels.csv")

    flags = ("--labels", "labels.csv", "--unlabelled", "keep")
    assert "set `missing` to skip" in cli.refuses("bin", "data", "out", *flags)

    printed = cli("bin", "data", "out", *flags, "--missing", "skip")

    assert labels_by_source("out") == {"b.jpg": "", "猫.jpg": "7"}
    assert "1 image with no label: b.jpg" in printed
    assert "1 label with no image (see unmatched_labels.tsv): absent.jpg" in printed
    assert read_table("out/unmatched_labels.tsv") == [
        {"line": "3", "image": "absent.jpg", "label": "3"}
    ]
    inputs = json.loads(Path("out/manifest.json").read_text())["inputs"]
    assert inputs["labels"] == {"path": "labels.csv", "sha256": sha256("labels.csv")}


def test_labels_in_utf8_are_read_as_typed(cli):
    labels = "1.jpg,ü\n2.jpg,ä\n3.jpg,ö\n".encode()
    write_tree(".", jpegs("d/1.jpg", "d/2.jpg", "d/3.jpg") | {"l.csv": labels})
    assert "read as" not in cli("bin", "d", "out", "-j1", "--labels", "l.csv")
    assert [row["name"] for row in read_table("out/classes.tsv")] == ["ä", "ö", "ü"]
    assert labels_by_source("out") == {"1.jpg": "2", "2.jpg": "0", "3.jpg": "1"}


@pytest.mark.parametrize(
    ("encoding", "name"), [("cp932", "ねこ"), ("big5", "貓"), ("cp1251", "кот"), ("gbk", "猫")]
)
def test_label_files_and_class_lists_take_an_encoding(encoding, name, capfd):
    texts = {"labels": f"a.jpg,{name}\n", "classes": f"dog\n{name}\n"}
    write_tree(".", jpegs("d/a.jpg") | {key: text.encode(encoding) for key, text in texts.items()})
    staged = {key: Path("staged", key) for key in ("d", *texts)}
    for key, folder in staged.items():
        stage(Path(key), folder, SourceLimits())
    tree = open_tree(staged.pop("d"), None)
    listing = list_samples(tree, IMAGES, Path("listing"))
    settings = {key: {"inside": None, "encoding": encoding} for key in texts}
    settings |= {"label_column": None, "unlabelled": "fail"}

    assert label_images(tree, listing, staged, settings).classes == ["dog", name]

    said = capfd.readouterr().err
    assert all(said.count(f"{key} was read as {encoding} ({name})") == 1 for key in texts)


@pytest.mark.parametrize("saved_as", ["utf-8", "cp1251"])
def test_an_archives_encoding_spares_a_label_file_in_utf8(saved_as):
    Path("l.zip").write_bytes(zip_bytes({"l.csv": "a.jpg,кот".encode(saved_as)}))
    stage(Path("l.zip"), Path("staged"), SourceLimits())
    assert Given.read(Path("staged"), None, "cp1251").content == "a.jpg,кот"


def test_a_class_list_fixes_the_folders_of_a_subset(cli):
    write_tree(".", jpegs("data/n00000007_shark/a.jpg") | {"classes.txt": WNIDS.encode()})
    cli("bin", "data", "out", "--classes", "classes.txt")
    assert Path("out/val_label.txt").read_text() == "a.jpg 2\n"
    write_tree("data", jpegs("n00000009/b.jpg"))
    assert "'n00000009' is not listed" in cli.refuses(
        "bin", "data", "out", "--classes", "classes.txt"
    )


def test_a_workbook_is_refused(cli):
    write_tree(".", jpegs("data/a.jpg") | {"l.xlsx": zip_bytes({"xl/workbook.xml": b"", "x": b""})})
    assert "Save the sheet as CSV" in cli.refuses("bin", "data", "out", "--labels", "l.xlsx")


def test_devkit_ids_go_through_meta_mat(cli):
    write_tree("val", jpegs("ILSVRC2012_val_00000001.JPEG", "ILSVRC2012_val_00000003.JPEG"))
    write_tree(".", {"devkit.tar.gz": devkit(b"3\n2\n1\n"), "bad.tar.gz": devkit(b"3\n4\n")})
    cli("bin", "val", "out", "--labels", "devkit.tar.gz", "--missing", "skip")
    assert list(labels_by_source("out").values()) == ["1", "2"]
    assert "entry 2 of" in cli.refuses("bin", "val", "out", "--labels", "bad.tar.gz")

    cli("bin", write_tree("train", jpegs("n02119789/a.jpg")), "out", "--classes", "devkit.tar.gz")
    assert Path("out/val_label.txt").read_text() == "a.jpg 2\n"


def test_bin_takes_the_encodings_as_flags(cli):
    texts = {"labels": "a.jpg,кот\n".encode("cp1251"), "classes": "dog\nкот\n".encode("koi8-r")}
    write_tree(".", jpegs("d/a.jpg") | texts)
    flags = ["--labels", "labels", "--labels-encoding", "cp1251", "--classes-encoding", "koi8-r"]
    assert "needs --classes" in cli.refuses("bin", "d", "out", *flags)
    cli("bin", "d", "out", *flags, "--classes", "classes")
    assert Path("out/val_label.txt").read_text() == "a.jpg 1\n"
