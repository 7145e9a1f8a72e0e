"""What an https:// address stands for: a file, or all that a folder's index page links to."""

import base64
import html
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from time import time
from urllib.parse import quote, unquote, unquote_to_bytes, urljoin, urlsplit

from tensormill.core.errors import UserError
from tensormill.core.phrases import byte_size
from tensormill.sources.limits import MAX_FOLDER_DEPTH
from tensormill.sources.remote.address import public_form
from tensormill.sources.remote.checksums import Checksum, checksum_of, etag
from tensormill.sources.remote.errors import MissingError, UnjoinableError
from tensormill.sources.remote.network import Response
from tensormill.sources.remote.objects import (
    Contents,
    RemoteObject,
    as_file,
    as_folder,
    size_of,
    too_many,
)
from tensormill.sources.remote.settings import Storage
from tensormill.sources.remote.web_client import WebClient

_START = 512  # bytes, enough to tell a web page by
_WEB_PAGE = re.compile(rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype\s+html|html)\b")
_MAX_PAGE_BYTES = 200_000_000
_LINK = re.compile(r"""(?i)<a\s[^<>]{0,500}?\bhref=(?:"([^"<>]*)"|'([^'<>]*)'|([^\s"'<>]+))""")


class WebStore(WebClient):
    """Its keys are paths on the server, escaped as in an address."""

    def __init__(self, url: str, storage: Storage) -> None:
        parts = urlsplit(url)
        self._url = parts
        pair = b":".join(unquote_to_bytes(part or "") for part in (parts.username, parts.password))
        login = {"Authorization": f"Basic {base64.b64encode(pair).decode()}"}
        super().__init__(url, storage, login if parts.username else {})

    def address_of(self, key: str) -> str:
        return self.network.server + key

    def url_of(self, key: str) -> str:
        address = self.address_of(key)
        return f"{address}?{self._url.query}" if self._url.query else address

    def require_same(self, remote: RemoteObject, response: Response) -> None:
        """A whole answer is one version, whatever its ETag. Mirrors each have their own."""
        now = _described(remote.key, response)
        if response.status == 206 and {remote.stamp, *remote.aliases}.isdisjoint(now.aliases):
            raise UnjoinableError

    def checksum(self, remote: RemoteObject, headers: Mapping[str, str]) -> Checksum | None:
        return checksum_of(headers, remote.size, lambda part: None)

    def contents(self, max_entries: int) -> Contents:
        key = self._url.path or "/"
        if not key.endswith("/"):
            response, start = self.start_of(key, _START)
            led_to = public_form(self.led_to.get(self.url_of(key), ""))
            if unquote(led_to) != unquote(f"{self.address_of(key)}/"):
                if _WEB_PAGE.match(start) and not re.search(r"(?i)\.x?html?$", key):
                    raise UserError(
                        f"{self.address_of(key)} is a web page, not the data: probably a sign-in, "
                        "quota or warning page. Download it in a browser, and name the file."
                    )
                return as_file(unquote(key), _described(key, response))
            key += "/"
        top = self.address_of(key)
        names = linked_files(top, self._page, max_entries)
        keys = [key + quote(name, errors="surrogateescape") for name in names]
        with self.retry_policy.in_parallel(self._object, keys) as objects:
            return as_folder(top, zip(names, objects, strict=True), max_entries)

    def _object(self, key: str) -> RemoteObject:
        return _described(key, self.head(key))

    def _page(self, address: str) -> bytes:
        key = address.removeprefix(self.network.server)
        _, page = self.start_of(key, _MAX_PAGE_BYTES + 1, as_range=False)
        return page

    def refusal(self, address: str, status: int) -> Exception:
        if status in (404, 410):
            return MissingError(f"{address} does not exist (HTTP {status}). Check the address.")
        if status == 401:
            remedy = "Check the" if self._url.username else "Give a"
            remedy += " name and password, as in https://NAME:PASSWORD@host/path."
        elif self._url.query:
            remedy = "If the address is presigned, it may have expired: get a new one."
        else:
            remedy = "Check that it opens without a sign-in. For a private bucket, use s3://."
        return UserError(f"{address} was refused (HTTP {status}). {remedy}")


def _described(key: str, response: Response) -> RemoteObject:
    """GitHub states an archive's size only at times, so its ETag is a stamp by itself. Mirrors
    have their own ETags but keep a file's date, so that with its size is one too."""
    if response.status == 416:  # it has no first byte
        return RemoteObject(key, 0, "", aliases=("0 ", "0 "))
    size = size_of(response)
    tag = etag(response.headers)
    date = _lasting_date(response.headers)
    remote = RemoteObject(
        key, size, tag or date, in_ranges=response.status == 206 and size is not None
    )
    by_date = f"{size} {date}" if date and response.is_from_mirror else remote.stamp
    return remote._replace(aliases=(tag.removeprefix('W/"') or remote.stamp, by_date))


def _lasting_date(headers: Mapping[str, str]) -> str:
    """Last-Modified, unless it is just the time of the answer, as from a script."""
    modified = headers.get("last-modified", "")
    with suppress(ValueError, OverflowError):
        now = parsedate_to_datetime(headers["date"]).timestamp() if "date" in headers else time()
        if abs(now - parsedate_to_datetime(modified).timestamp()) < 2:
            return ""
    return modified


def linked_files(top: str, page_at: Callable[[str], bytes], max_entries: int) -> list[str]:
    """List a folder by its index pages, as Apache, nginx and Python's server write them.

    Returns paths under `top`, which ends in a slash. Links to anywhere else are not followed.
    """
    files: list[str] = []
    waiting = [""]
    entries = 0
    while waiting:
        folder = waiting.pop()
        address = top + quote(folder, errors="surrogateescape")
        page = page_at(address)
        if len(page) > _MAX_PAGE_BYTES or folder.count("/") > MAX_FOLDER_DEPTH:
            raise UserError(
                f"{address} is an index page of over {byte_size(_MAX_PAGE_BYTES)}, or over "
                f"{MAX_FOLDER_DEPTH} folders deep. Name an archive instead."
            )
        for name in sorted(set(_children(address, page))):
            if name.endswith("/"):
                waiting.append(folder + name)
            else:
                files.append(folder + name)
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
