"""The manual's pages, as their code, links and headings."""

import re
import shlex
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from markdown_it import MarkdownIt

from support.files import REPOSITORY

_MARKDOWN = MarkdownIt("commonmark").enable("table")
_LANGUAGES = {"bash": "sh", "shell": "sh", "yml": "yaml", "py": "python", "pycon": "python"}


@dataclass(frozen=True)
class Block:
    language: str
    text: str
    line: int
    heading: str

    def commands(self):
        """The words of each shell command. Outside an `sh` block, a command follows `$ `."""
        lines = self.text.replace("\\\n", " ").splitlines()
        prompted = [line[2:] for line in lines if line.startswith("$ ")]
        own = prompted or (lines if self.language == "sh" else [])
        return [words for line in own for words in split_commands(line)]


def split_commands(line):
    """Without comments, redirections and leading variables."""
    words = shlex.shlex(line, posix=True, punctuation_chars=True)
    words.whitespace_split = True
    commands, is_redirected = [[]], False
    for word in words:
        if word in ("&&", "||", "|", ";", "&"):
            commands, is_redirected = [*commands, []], False
        elif word in (">", ">>", "<", ">&"):
            is_redirected = True
        elif not is_redirected and (commands[-1] or not re.match(r"\w+=", word)):
            commands[-1].append(word)
    return list(filter(None, commands))


class Page:
    def __init__(self, path):
        self.path = Path(REPOSITORY, path)

    def __str__(self):
        return self.path.name

    @cached_property
    def text(self):
        return self.path.read_text(encoding="utf-8")

    @cached_property
    def _tokens(self):
        return _MARKDOWN.parse(self.text)

    @cached_property
    def _headings(self):
        """By line."""
        return {
            opening.map[0]: "".join(one.content for one in inline.children)
            for opening, inline in zip(self._tokens, self._tokens[1:], strict=False)
            if opening.type == "heading_open"
        }

    def _inline(self, *types):
        inlines = (token for token in self._tokens if token.type == "inline")
        return [(t.map[0] + 1, one) for t in inlines for one in t.children if one.type in types]

    def blocks(self, language=None):
        found = []
        for token in (one for one in self._tokens if one.type == "fence"):
            named, line = token.info.strip(), token.map[0]
            above = ["", *(text for at, text in self._headings.items() if at < line)]
            found.append(Block(_LANGUAGES.get(named, named), token.content, line + 1, above[-1]))
        return [one for one in found if language in (None, one.language)]

    def code_spans(self):
        return [(line, one.content) for line, one in self._inline("code_inline")]

    def links(self):
        found = self._inline("link_open", "image")
        return [(line, one.attrs.get("href") or one.attrs.get("src")) for line, one in found]

    def anchors(self):
        """As GitHub makes them."""
        names = (re.sub(r"[^\w\- ]", "", one.lower()) for one in self._headings.values())
        counts = Counter(name.replace(" ", "-") for name in names)
        return {f"{name}-{n}" if n else name for name in counts for n in range(counts[name])}


PAGES = [
    Page("README.md"),
    Page("CHANGELOG.md"),
    *map(Page, sorted(REPOSITORY.glob("docs/**/*.md"))),
]
