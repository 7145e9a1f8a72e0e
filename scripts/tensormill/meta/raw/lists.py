"""Datasets' text files of a record a line."""

from collections.abc import Iterator

from tensormill.core.errors import UserError
from tensormill.core.text import read_text
from tensormill.sources.source_files import File

MOST_LIST_BYTES = 50 * 10**6


def numbered_lines(file: File) -> Iterator[tuple[int, str]]:
    """With single spaces between words, and without blank lines and comments."""
    text = read_text(file.path, MOST_LIST_BYTES, file.origin)
    for number, line in enumerate(text.split("\n"), 1):
        if (words := line.split()) and not words[0].startswith("#"):
            yield number, " ".join(words)


def bad_line(file: File, number: int, line: str, cause: str) -> UserError:
    return UserError(
        f"{file.origin}, line {number} ('{line[:60]}'): {cause}. "
        "Correct the line, or download the file again."
    )
