import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensormill.core.errors import UserError
from tensormill.core.text import checked_encoding, read_lines, read_text

CHINESE, GERMAN = "1.jpg,金鱼\n2.jpg,鲨鱼\n", "1.jpg,Käse\n2.jpg,Hühner\n3.jpg,café\n"
PADDING = "0.jpg,cat\n" * 2000


def read(data, encoding=None):
    Path("a.txt").write_bytes(data)
    return read_text(Path("a.txt"), 10**6, encoding=encoding)


@pytest.mark.parametrize("text", ["β=0.9", "α-helix", "ä\nö\nü\n", "è", "ͼƬ", CHINESE])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_utf8_is_read_as_typed_and_in_silence(text, encoding, capfd):
    assert read(text.encode(encoding)) == text
    assert capfd.readouterr().err == ""


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\x1a\ufeff")))
def test_valid_utf8_is_always_utf8(text):
    assert read(text.encode()) == text


@pytest.mark.parametrize(
    ("text", "encoding", "notice"),
    [
        (CHINESE, "gbk", "gb18030 (金鱼, 鲨鱼)"),
        (PADDING + CHINESE + PADDING * 2, "gbk", "gb18030 (金鱼, 鲨鱼)"),
        (GERMAN, "cp1252", "cp1252 (Käse, Hühner, café)"),
        (CHINESE, "utf-16", "utf-16 (金鱼, 鲨鱼)"),
        (GERMAN, "utf-16-be", "utf-16-be (Käse, Hühner, café)"),
        ("cat\ndog\n", "utf-16-le", "utf-16-le (cat)"),
    ],
    ids=range(6),
)
def test_another_usual_encoding_needs_no_setting_and_is_announced(text, encoding, notice, capfd):
    assert read(text.replace("\n", "\r\n").encode(encoding)) == text
    expected = f"a.txt was read as {notice}. If that is wrong, save it as UTF-8.\n"
    assert capfd.readouterr().err == expected


@given(st.binary(max_size=30))
def test_any_bytes_are_utf8_or_announced_or_refused(capfd, data):
    try:
        text = read(data)
    except UserError as error:
        said = error.message
    else:
        if not (said := capfd.readouterr().err):
            assert text.split() == data.decode("utf-8-sig").rstrip("\x1a").split()
            return
    assert said.startswith("a.txt ")


def test_a_stated_encoding_wins_over_valid_utf8_or_is_refused():
    assert read("图片".encode("gbk"), "gbk") == "图片"
    with pytest.raises(UserError, match=r"a\.txt is not text in big5"):
        read(b"\xff\xff", "big5")


def test_a_stray_nul_is_named():
    with pytest.raises(UserError, match="NUL byte on line 2"):
        read(b"1.jpg,cat\n2.jpg,\0dog\n")


def test_utf8_needs_no_detector():
    Path("a.txt").write_bytes(CHINESE.encode("utf-8-sig"))
    script = (
        "import pathlib, sys; sys.modules['charset_normalizer'] = None\n"
        "from tensormill.core.text import read_text\n"
        "print(len(read_text(pathlib.Path('a.txt'), 99)))"
    )
    assert int(subprocess.check_output([sys.executable, "-c", script])) == len(CHINESE)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "gbk", "utf-16"])
def test_a_stream_of_lines_is_the_whole_text(encoding, capfd):
    text = PADDING * 60 + CHINESE  # the first block is all ASCII
    path = Path("a.txt")
    path.write_bytes(f"{text}\x1a".replace("\n", "\r\n").encode(encoding))
    used = checked_encoding(path, 10**7, "a.txt", None, "save it as UTF-8")
    assert "".join(read_lines(path, used)) == text
    assert ("was read as" in capfd.readouterr().err) == (encoding != "utf-8-sig")
