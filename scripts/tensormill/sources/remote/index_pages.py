"""Listing a web folder by its index pages, as Apache, nginx and Python's server write them."""

import html
import re
from collections.abc import Callable, Iterator
from urllib.parse import quote, unquote, urljoin

from tensormill.core.errors import UserError
from tensormill.core.phrases import byte_size
from tensormill.sources.limits import MAX_FOLDER_DEPTH
from tensormill.sources.remote.key_names import too_many

MOST_PAGE_BYTES = 200_000_000
_LINK = re.compile(r"""(?i)<a\s[^<>]{0,500}?\bhref=(?:"([^"<>]*)"|'([^'<>]*)'|([^\s"'<>]+))""")


def linked_files(top: str, page_at: Callable[[str], bytes], max_entries: int) -> list[str]:
    """Their paths under `top`, which ends in a slash. Links to anywhere else are not followed."""
    files: list[str] = []
    waiting, entries = [""], 0
    while waiting:
        folder = waiting.pop()
        address = top + quote(folder, errors="surrogateescape")
        page = page_at(address)
        if len(page) > MOST_PAGE_BYTES or folder.count("/") > MAX_FOLDER_DEPTH:
            raise UserError(
                f"{address} is an index page of over {byte_size(MOST_PAGE_BYTES)}, or over "
                f"{MAX_FOLDER_DEPTH} folders deep. Name an archive instead."
            )
        for name in sorted(set(_children(address, page))):
            (waiting if name.endswith("/") else files).append(folder + name)
            entries += 1
        if entries > max_entries:
            raise too_many(top, max_entries)
    if not files:
        raise UserError(
            f"{top} links to no files below it. Name a file, or a folder with a plain index page."
        )
    return files


def _children(address: str, page: bytes) -> Iterator[str]:
    start = unquote(address, errors="surrogateescape")
    for link in _LINK.finditer(page.decode(errors="surrogateescape")):
        written = html.unescape(link[1] or link[2] or link[3] or "").partition("#")[0]
        try:
            target = unquote(urljoin(address, written), errors="surrogateescape")
        except ValueError:
            continue
        # A query sorts the page's columns.
        if "?" not in written and target.startswith(start):
            name = target.removeprefix(start)
            if re.fullmatch(r"[^/]+/?", name) and name.rstrip("/") not in (".", ".."):
                yield name
