"""What an https:// address stands for: a file, or all that a folder's index page links to."""

import base64
import re
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from time import time
from urllib.parse import quote, unquote, unquote_to_bytes, urlsplit

from tensormill.core.errors import UserError
from tensormill.sources.remote.address import public_form
from tensormill.sources.remote.checksums import Checksum, checksum_of, etag
from tensormill.sources.remote.errors import MissingError, UnjoinableError
from tensormill.sources.remote.index_pages import MOST_PAGE_BYTES, linked_files
from tensormill.sources.remote.key_names import as_file, as_folder
from tensormill.sources.remote.network import Response
from tensormill.sources.remote.objects import Contents, RemoteObject, size_of
from tensormill.sources.remote.settings import Storage
from tensormill.sources.remote.web_client import WebClient

_START = 512  # bytes, enough to tell a web page by
_WEB_PAGE = re.compile(rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype\s+html|html)\b")


class WebStore(WebClient):
    """Its keys are paths on the server, escaped as in an address."""

    def __init__(self, url: str, storage: Storage) -> None:
        self._url = parts = urlsplit(url)
        pair = b":".join(unquote_to_bytes(part or "") for part in (parts.username, parts.password))
        login = {"Authorization": f"Basic {base64.b64encode(pair).decode()}"}
        super().__init__(url, storage, login if parts.username else {})

    def address_of(self, key: str) -> str:
        return self.network.server + key

    def url_of(self, key: str) -> str:
        return self.address_of(key) + (self._url.query and f"?{self._url.query}")

    def require_same(self, one: RemoteObject, response: Response) -> None:
        """A whole answer is one version, whatever its ETag. Mirrors each have their own."""
        now = _described(one.key, response)
        if response.status == 206 and {one.stamp, *one.aliases}.isdisjoint(now.aliases):
            raise UnjoinableError

    def checksum(self, one: RemoteObject, headers: Mapping[str, str]) -> Checksum | None:
        return checksum_of(headers, one.size, lambda part: None)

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
        return _described(key, self.start_of(key)[0])

    def _page(self, address: str) -> bytes:
        key = address.removeprefix(self.network.server)
        return self.start_of(key, MOST_PAGE_BYTES + 1, as_range=False)[1]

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
    size, tag, date = size_of(response), etag(response.headers), _lasting_date(response.headers)
    one = RemoteObject(key, size, tag or date, response.status == 206 and size is not None)
    by_date = f"{size} {date}" if date and response.is_from_mirror else one.stamp
    return one._replace(aliases=(tag.removeprefix('W/"') or one.stamp, by_date))


def _lasting_date(headers: Mapping[str, str]) -> str:
    """Last-Modified, unless it is just the time of the answer, as from a script."""
    modified = headers.get("last-modified", "")
    with suppress(ValueError, OverflowError):
        now = parsedate_to_datetime(headers["date"]).timestamp() if "date" in headers else time()
        if abs(now - parsedate_to_datetime(modified).timestamp()) < 2:
            return ""
    return modified
