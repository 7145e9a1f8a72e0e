"""Asking a web server for files, through requests."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from string import punctuation
from typing import Any
from urllib.parse import quote, urljoin, urlsplit

import requests
from requests.adapters import HTTPAdapter
from urllib3.exceptions import HTTPError

from tensormill.core.errors import UserError
from tensormill.sources.remote.address import checked_address, public_form
from tensormill.sources.remote.errors import TransientError
from tensormill.sources.remote.network import LONGEST_CONNECT, Network, Response
from tensormill.sources.remote.objects import Store, range_header
from tensormill.sources.remote.retry_policy import RetryPolicy
from tensormill.sources.remote.settings import Storage
from tensormill.version import __version__

_HEADERS = {"User-Agent": f"tensormill/{__version__}", "Accept-Encoding": "identity"}
_NETWORK_ERRORS = (OSError, HTTPError, UnicodeError)


class _InsecureRedirectError(Exception):
    pass


class _Session(requests.Session):
    def get_redirect_target(self, resp: requests.Response) -> str | None:
        if not resp.is_redirect:
            return None
        # A header is read as Latin-1, so this escapes the bytes that were sent.
        moved = quote(resp.headers["location"], punctuation, "latin-1")
        with suppress(ValueError):
            following = checked_address(urljoin(resp.url, moved))
            if following.startswith(("https://", f"{urlsplit(resp.url).scheme}://")):
                return following
        raise _InsecureRedirectError

    def rebuild_auth(self, prepared_request: Any, response: Any) -> None:
        """As inherited, but with nothing from ~/.netrc, which would spoil a presigned address."""
        if self.should_strip_auth(response.request.url, prepared_request.url):
            prepared_request.headers.pop("Authorization", None)


class WebClient(Store):
    """The base of the stores whose files are on the web. `login` is for `url`'s server alone."""

    def __init__(self, url: str, storage: Storage, login: Mapping[str, str]) -> None:
        server = "://".join(urlsplit(public_form(url))[:2])
        # AWS's own variable serves only where no other is set, as for a presigned address.
        self.network = Network(server, ["REQUESTS_CA_BUNDLE"], weaker="AWS_CA_BUNDLE")
        self.retry_policy = RetryPolicy(storage, server)
        self._timeout = storage.timeout
        self._login = login
        self._session = _Session()
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, HTTPAdapter(pool_maxsize=storage.connections + 1))
        self.led_to: dict[str, str] = {}  # where each address was last redirected to

    @abstractmethod
    def url_of(self, key: str) -> str: ...

    @abstractmethod
    def refusal(self, address: str, status: int) -> Exception: ...

    @contextmanager
    def get(self, key: str, span: range | None) -> Iterator[Response]:
        url = self.url_of(key)
        with self._request(url, span) as response:
            if response.history:
                self.led_to[url] = response.url
            status = response.status_code
            headers = {name.lower(): value for name, value in response.headers.items()}
            if status not in (200, 206, 416):
                general = self.network.general_refusal(status, headers)
                raise general or self.refusal(self.address_of(key), status)
            read = self.network.explaining(*_NETWORK_ERRORS)(response.raw.read)
            yield Response(status, headers, read, self._is_elsewhere(response.url))

    def _request(self, url: str, span: range | None) -> requests.Response:
        """Ranges go where the address led: to one mirror, sparing the first server's limit."""
        if span and url in self.led_to:
            with suppress(TransientError):
                response = self._request_at(self.led_to[url], span)
                if response.status_code in (206, 429):
                    return response
                response.close()  # such an address often expires
        return self._request_at(url, span)

    def _request_at(self, url: str, span: range | None) -> requests.Response:
        def log_in(request: requests.PreparedRequest) -> requests.PreparedRequest:
            if not self._is_elsewhere(url):
                request.headers.update(self._login)
            return request

        try:
            return self._session.get(
                url,
                headers=_HEADERS | range_header(span),
                auth=log_in,
                stream=True,
                timeout=(min(self._timeout, LONGEST_CONNECT), self._timeout),
                verify=self.network.certificates or True,
            )
        except requests.TooManyRedirects:
            cause = "in a circle. It may need a sign-in"
        except _InsecureRedirectError:
            cause = "to an address that is not https. Download it yourself, and name the file"
        except _NETWORK_ERRORS as error:
            raise self.network.explained(error) from None
        raise UserError(f"{public_form(url)} redirects {cause}.")

    def _is_elsewhere(self, url: str) -> bool:
        return self._session.should_strip_auth(self.network.server, url)
