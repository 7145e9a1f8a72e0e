"""A recogniser's characters. Class 0 is CTC's blank, then come the lines, then perhaps a space."""

import string
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from tensormill.core.errors import UserError
from tensormill.core.phrases import byte_size, counted, examples
from tensormill.core.text import is_utf8, read_text
from tensormill.ocr.findings import Findings

MAX_BYTES = 10_000_000


@dataclass(frozen=True)
class Dictionary:
    lines: tuple[str, ...]
    space: bool
    lower_case: bool = False  # labels are lower-cased first
    is_utf8: bool = True

    @cached_property
    def classes(self) -> tuple[str, ...]:
        return ("", *self.lines, *" " * self.space)

    @cached_property
    def index(self) -> dict[str, int]:
        """Of a repeated character, the encoder takes the last."""
        return {entry: place for place, entry in enumerate(self.classes) if place}

    def cleaned(self) -> "Dictionary":
        """Without a byte-order mark or stray spaces. Every class keeps its place."""
        unmarked = (line.replace("\ufeff", "") for line in self.lines)
        lines = tuple(line.strip(" \t") or line for line in unmarked)
        return replace(self, lines=lines, is_utf8=True)

    def covering(self, characters: Iterable[str]) -> "Dictionary":
        """New characters come last, so that the old ones keep their classes."""
        clean = self.cleaned()
        new = set(characters) - clean.index.keys()
        if not new:
            return clean
        return Dictionary((*clean.lines, *sorted(new - {" "})), self.space or " " in new)

    def write(self, path: Path) -> None:
        path.write_bytes("".join(f"{line}\n" for line in self.lines).encode())


BUILT_IN = Dictionary(tuple(string.digits + string.ascii_lowercase), False, lower_case=True)


def read_dictionary(path: Path, space: bool) -> Dictionary:
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is over {byte_size(MAX_BYTES)}. Check that it is a dictionary.")
    data = path.read_bytes()
    text = data.decode() if is_utf8(data) else read_text(path, MAX_BYTES)
    lines = text.removesuffix("\n").split("\n") if text else []
    return Dictionary(tuple(line.strip("\r") for line in lines), space, is_utf8=is_utf8(data))


def report_flaws(dictionary: Dictionary, name: str, findings: Findings) -> None:
    if not dictionary.is_utf8:
        message = f"{name} is not in UTF-8, so training cannot read it."
        findings.error("data", message, "the dictionary is saved as UTF-8")
    clean = dictionary.cleaned().lines
    if spoilt := [ascii(a) for a, b in zip(dictionary.lines, clean, strict=True) if a != b]:
        findings.warn(
            "data",
            f"{name} has a byte-order mark or a space beside a character, which then matches no "
            f"label: {examples(spoilt)}.",
            "the dictionary has no byte-order mark or stray spaces",
        )
    if odd := [str(number) for number, line in enumerate(clean, 1) if len(line) != 1]:
        findings.warn(
            "data",
            f"{name} has {counted(len(odd), 'line')} of no character or of several. Each is a "
            f"class that no label can use: line {examples(odd)}.",
        )
    # PaddleOCR's own en_dict.txt ends in a space, and is meant for use_space_char.
    if twice := [repr(c) for c, times in Counter(clean).items() if times > 1 and len(c) == 1]:
        findings.warn("data", f"{name} repeats {examples(twice)}; labels use the last of each.")
