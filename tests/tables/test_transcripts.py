import csv
import io
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensormill.core.errors import UserError
from tensormill.scoring.truth import Truth
from tensormill.sources.limits import SourceLimits
from tensormill.sources.stage import stage

SOURCES = ["a.jpg", "b.jpg", "c.jpg"]
TEXTS = ["1,000", '5" disk', "main hall"]


def truth_of(text, sources=SOURCES):
    Path("gt.txt").write_text(text, newline="")
    staged = Path(tempfile.mkdtemp(dir="."), "staged")
    stage(Path("gt.txt"), staged, SourceLimits())
    return Truth(staged, {"inside": None, "encoding": None}, 10).transcripts(sources)


def texts_of(text, sources=SOURCES):
    found = truth_of(text, sources).by_sample
    return [found[sample] for sample in range(len(sources))]


@pytest.mark.parametrize(
    "text",
    [
        'a.jpg\t1,000\nb.jpg\t5" disk\nc.jpg\tmain hall\n',
        'a.jpg 1,000\nb.jpg 5" disk\nc.jpg main hall\n',
        'a.jpg\t"1,000"\r\nb.jpg\t"5"" disk"\r\nc.jpg\tmain hall\r\n',
        'a.jpg\t1,000\nb.jpg\t"5"" disk"\nc.jpg\tmain hall\n',
        'image,text,by\na.jpg,"1,000",al\nb.jpg,"5"" disk",al\nc.jpg,main hall,\n',
        'image,text,\na.jpg,"1,000",\nb.jpg,"5"" disk",\nc.jpg,main hall,\n',
        'sep=;\nSigns\nBild;Wort\na.jpg;1,000\nb.jpg;"5"" disk"\nc.jpg;main hall\nTotal;3\n',
        ',label,file\n0,"1,000",a\n1,"5"" disk",b\n2,main hall,c\n',
        '{"f": "a", "text": "1,000"}\n{"f": "b", "text": "5\\" disk"}\n'
        '{"f": "c", "text": "main hall"}',
    ],
    ids=lambda _: "",
)
def test_every_form_gives_the_same_texts(text):
    assert texts_of(text) == TEXTS
    assert truth_of(text).absent == []


@pytest.mark.parametrize(
    "texts",
    [['"STOP"', "a", "b"], ['"a, b"', "c, d", ""], ['"open', "a", 'shut"'], ["#", "-", "'"]],
)
def test_marks_that_no_spreadsheet_wrote_are_text(texts):
    assert texts_of("".join(map("{}\t{}\n".format, SOURCES, texts))) == texts


@given(st.lists(st.text("x ,;\"'#", min_size=1).map(str.strip), min_size=3, max_size=3), st.data())
def test_what_the_csv_module_writes_is_read_back(texts, data):
    saved = io.StringIO()
    writer = csv.writer(saved, delimiter=data.draw(st.sampled_from("\t,;")))
    writer.writerows([("image", "text"), *zip(SOURCES, texts, strict=True)])
    assert texts_of(saved.getvalue()) == texts


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.jpg,x,al\nb.jpg,y,jo\n", "heading `text`(.|\n)*line 2: b.jpg,y,jo"),
        ("a.jpg,1,000\nb.jpg,y\nc.jpg,z\n", "line 1: a.jpg,1,000"),
        ("image,text\na.jpg,1,000\nb.jpg,y\n", "line 2 has 3"),
        ("image,first,second\na.jpg,x,y\n", "has the columns image, first, second"),
        ('a.jpg,"x\nb.jpg,y"\nc.jpg,z\n', "quotes from line 1 on"),
        ("a.jpg\tx\nb.jpg\ty\nc.jpg z.png\n", "line 3 has 1"),
        ("a.jpg\tx\na.jpg\ty\n", "line 2: a.jpg has another"),
        ("x.jpg\tx\n", "Give the truth of these images"),
    ],
    ids=lambda value: value[:20],
)
def test_a_doubtful_file_is_refused(text, message):
    with pytest.raises(UserError, match=message):
        truth_of(text)


def test_names_may_lie_in_other_folders_and_absent_ones_are_told():
    found = truth_of("test/gone.jpg\tw\ntest/b.jpg\tx\ntest/a.jpg\ty\n", ["in/a.jpg", "in/b.jpg"])
    assert (found.by_sample, found.absent) == ({0: "y", 1: "x"}, ["test/gone.jpg"])
