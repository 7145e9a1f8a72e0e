"""What an https:// address stands for: a file, or all that a folder's index page links to."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from urllib.parse import quote, unquote, urljoin, urlsplit, urlunsplit

from tensormill.core.errors import UserError
from tensormill.sources.remote.address import checked_address, public_form
from tensormill.sources.remote.connections import Connections, Response, basic_authorization
from tensormill.sources.remote.errors import TRANSIENT_STATUSES, MissingError, TransientError
from tensormill.sources.remote.index_pages import MOST_PAGE_BYTES, linked_files
from tensormill.sources.remote.key_names import as_file, as_folder
from tensormill.sources.remote.objects import FIRST_BYTE, Contents, RemoteObject, described
from tensormill.sources.remote.retry_policy import RetryPolicy
from tensormill.sources.remote.settings import Storage

_MOST_REDIRECTS = 10
_ALREADY_ESCAPED = "%/?:@!$&'()*+,;=~"


class WebStore:
    """Its keys are paths on the server, escaped as in an address."""

    def __init__(self, url: str, storage: Storage) -> None:
        self._url = urlsplit(url)
        self._shown = public_form(url)
        self._server = _server_of(url)
        login = basic_authorization(url)
        self._login = {"Authorization": login} if login else {}
        self._connections = cache(lambda server: Connections(server, storage))
        self._folders: set[str] = set()  # the keys that turned out to lack their last slash
        self.retry_policy = RetryPolicy(storage, self._server)

    def address_of(self, key: str) -> str:
        return self._server + key

    def part_size(self, key: str, number: int) -> None:
        return None

    def contents(self, most_entries: int) -> Contents:
        key = self._url.path or "/"
        if not key.endswith("/"):
            found = self._object(key)
            if key not in self._folders:
                return as_file(unquote(key), found)
            key += "/"
        names = linked_files(self.address_of(key), self._page, most_entries)
        keys = [key + quote(name, errors="surrogateescape") for name in names]
        with self.retry_policy.in_parallel(self._object, keys) as objects:
            return as_folder(self._shown, zip(names, objects, strict=True), most_entries)

    @contextmanager
    def get(self, key: str, headers: Mapping[str, str]) -> Iterator[Response]:
        url = self.address_of(key) + (self._url.query and f"?{self._url.query}")
        for _ in range(_MOST_REDIRECTS):
            server, parts = _server_of(url), urlsplit(url)
            target = quote(
                urlunsplit(("", "", parts.path or "/", parts.query, "")), _ALREADY_ESCAPED
            )
            login = self._login if server == self._server else {}
            with self._connections(server).ask("GET", target, {**headers, **login}) as response:
                moved = response.headers.get("location") if response.status // 100 == 3 else None
                if not moved:
                    if response.status not in (200, 206, 416):
                        raise self._refusal(self.address_of(key), response.status)
                    yield response
                    return
            url = self._next(key, url, moved)
        raise UserError(f"{self.address_of(key)} redirects in a circle. It may need a sign-in.")

    def _next(self, key: str, url: str, moved: str) -> str:
        try:
            following = checked_address(urljoin(url, moved))
        except ValueError:
            following = ""
        if not following.startswith(("https://", f"{urlsplit(url).scheme}://")):
            raise UserError(
                f"{self.address_of(key)} redirects to an address that is not https. "
                "Download it yourself, and name the file."
            )
        if unquote(public_form(following)) == unquote(f"{self.address_of(key)}/"):
            self._folders.add(key)
        return following

    def _object(self, key: str) -> RemoteObject:
        def attempt() -> RemoteObject:
            with self.get(key, FIRST_BYTE) as response:
                return described(key, response)

        return self.retry_policy.retrying(attempt, self.address_of(key))

    def _page(self, address: str) -> bytes:
        def attempt() -> bytes:
            with self.get(address.removeprefix(self._server), {}) as response:
                page = response.read(MOST_PAGE_BYTES + 1)
                return page + response.read(1)  # only a read at the end notices a page cut short

        return self.retry_policy.retrying(attempt, address)

    def _refusal(self, address: str, status: int) -> Exception:
        if status in TRANSIENT_STATUSES:
            return TransientError(f"it answered HTTP {status}")
        if status in (404, 410):
            return MissingError(f"{address} does not exist (HTTP {status}). Check the address.")
        if status == 401:
            remedy = "Check the" if self._login else "Give a"
            remedy += " name and password, as in https://NAME:PASSWORD@host/path."
        elif self._url.query:
            remedy = "If the address is presigned, it may have expired: get a new one."
        else:
            remedy = "Check that it opens without a sign-in. For a private bucket, use s3://."
        return UserError(f"{address} was refused (HTTP {status}). {remedy}")


def _server_of(url: str) -> str:
    parts = urlsplit(public_form(url))
    return f"{parts.scheme}://{parts.netloc}"
