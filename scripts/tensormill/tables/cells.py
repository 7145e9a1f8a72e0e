"""Single values in tables, as people and spreadsheets write them."""

import re
import unicodedata

_WNID = re.compile(r"(?i)(n\d{8})(?![A-Za-z0-9])")
# 65, and the 65.0 or 65,00 that a spreadsheet makes of it. 1,000 could be either of two numbers.
_INDEX = re.compile(r"\+?([0-9]{1,9})([.,]00?|\.0{4,})?")
_NUMERIC = re.compile(r"[-+(\u2212]?[.,]?[0-9][-+0-9.,;:/eE%)'\s]*")
_EXPONENT = re.compile(r"[0-9](\.[0-9]{1,20})?[eE]\+?0?[0-8]")  # numpy.savetxt's default
_INVISIBLE = re.compile("[\u200b\u200e\u200f\u202a-\u202e\u2060]|\x1b\\[[0-9;]*m")
_QUOTED = re.compile("=?\"(.*)\"|'(.*)'|\u201c(.*)\u201d")
_MISSING = frozenset({"", "n/a", "#n/a", "nan", "null", "<na>", "-", "?"})
_LABEL_WORDS = re.compile(
    r"((true|gt|image|img) ?)?"
    r"(labels?|class(es)?|categor(y|ies)|targets?|wnids?|synsets?|ground ?truth|gt|y)"
    r"( ?(id|ids|idx|index|no|number|names?))?"
    r"|prediction ?string|(标签|类别|分类)(名称?|编号|id)?"
)
_NAME_WORDS = re.compile(
    r"(image|img|file|photo|picture|sample|audio|wav|clip)s?( ?(id|(file ?)?(name|path)|file))?"
    r"|id|name|path|source|(图片|图像|文件)(名称?|路径)?|路径"
)
_TOTAL_WORDS = re.compile(r"(?i)\W*((grand |sub-?)?totals?|sum|summe|gesamt|合计|总计|合計)\W*")


def clean(cell: str) -> str:
    """Without spaces, invisible marks, and the quoting that keeps a value text in Excel."""
    text = unicodedata.normalize("NFC", _INVISIBLE.sub("", cell)).strip()
    quoted = _QUOTED.fullmatch(text)
    return quoted[quoted.lastindex or 0].strip() if quoted else text


def as_text(value: object) -> str:
    """A label from JSON or Parquet, where true is the class 1."""
    if isinstance(value, bool):
        return str(int(value))
    return "" if value is None else str(value)


def folded(text: str) -> str:
    """The same for spellings that differ only in case, width or word separators."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().replace("_", " ").split())


def is_missing(label: str) -> bool:
    return label.lower() in _MISSING


def as_index(label: str) -> int | None:
    text = unicodedata.normalize("NFKC", label).removeprefix("'")
    if _EXPONENT.fullmatch(text) and float(text).is_integer():
        return int(float(text))
    index = _INDEX.fullmatch(text)
    return int(index[1]) if index else None


def as_integer(label: str) -> int | None:
    """An index, or one with a minus before it."""
    if label.startswith(("-", "\u2212")):
        index = as_index(label[1:])
        return None if index is None else -index
    return as_index(label)


def is_numeric(label: str) -> bool:
    """Whether it is meant as a number. A range or a model's name, such as 707-320, is not."""
    text = unicodedata.normalize("NFKC", label)
    return _NUMERIC.fullmatch(text) is not None and not re.fullmatch(r"[0-9]+-[0-9]+", text)


def listed_values(cell: str) -> list[str]:
    """Of `[2, 0]`, `2;0` or `2 0`."""
    listed = cell.strip("[]()")
    parts = re.split(r"[,;|]", listed)
    if len(parts) == 1:
        parts = listed.split()
    return [clean(part) for part in parts]


def leading_wnid(text: str) -> str | None:
    """Kaggle follows it with boxes, class lists with words, and folders with `_tench`."""
    wnid = _WNID.match(text)
    return wnid[1].lower() if wnid else None


def is_label_heading(cell: str) -> bool:
    return _LABEL_WORDS.fullmatch(_heading(cell)) is not None


def is_name_heading(cell: str) -> bool:
    """Whether it heads a column of samples' names."""
    return _NAME_WORDS.fullmatch(_heading(cell)) is not None


def is_total_word(cell: str) -> bool:
    """Whether it is what a spreadsheet's row of sums begins with."""
    return _TOTAL_WORDS.fullmatch(cell) is not None


def _heading(cell: str) -> str:
    return folded(cell.replace("-", " ")).strip("#*: ")
