"""What the clients share: a response's form, certificates, and our words for a network's failures.

A library's own words are never shown, since they may quote a presigned address.
"""

import os
import re
import socket
import ssl
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from tensormill.core.errors import UserError
from tensormill.sources.remote.errors import ThrottledError, TransientError

LONGEST_CONNECT = 10.0
_CAUSES = (
    (socket.gaierror, "its name is unknown"),
    (ConnectionRefusedError, "connection refused"),
    (TimeoutError, "no answer in time"),
    (ssl.SSLError, "TLS failed"),
)


@dataclass(frozen=True)
class Response:
    status: int
    headers: Mapping[str, str]  # by names in lower case
    read: Callable[[int], bytes]  # reading on from a body that was cut short raises
    is_from_mirror: bool = False  # whether a redirect led to another server


class Network:
    """The way to one server. Variables that are `stronger` than SSL_CERT_FILE override it."""

    def __init__(self, server: str, stronger: Sequence[str], weaker: str = "") -> None:
        self.server = server
        self._variable = next(filter(os.environ.get, stronger), "SSL_CERT_FILE")
        self.certificates = os.environ.get(self._variable) or os.environ.get(weaker) or None

    @contextmanager
    def explaining(self, *kinds: type[Exception]) -> Iterator[None]:
        try:
            yield
        except kinds as error:
            raise self.explained(error) from None

    def explained(self, error: BaseException) -> Exception:
        chain = _chain_of(error)
        if "https:" in self.server and self.certificates and not os.path.exists(self.certificates):
            return UserError(f"{self.certificates}, the file of trusted certificates, is missing.")
        by_proxy = any(type(link).__name__ == "ProxyError" for link in chain)  # in each library
        for link in chain:
            if isinstance(link, ssl.SSLCertVerificationError):
                return UserError(
                    f"{self.server} has a certificate that is not trusted ({link.verify_message}). "
                    f"If your site has its own authority, name its PEM file in {self._variable}."
                )
            status = re.match(r"(?:Tunnel.*?: )?(\d{3}) ", str(link))
            if by_proxy and status:
                refused = TransientError(f"the proxy answered HTTP {status[1]}")
                return self._proxy_login() if status[1] == "407" else refused
        cause = _cause_in(chain)
        return TransientError(f"at the proxy: {cause}" if by_proxy else cause)

    def general_refusal(self, status: int, headers: Mapping[str, str]) -> Exception | None:
        """For a status that means the same from every kind of server."""
        if status == 407:
            return self._proxy_login()
        if status in (408, 429, 500, 502, 503, 504):
            kind = ThrottledError if status == 429 else TransientError
            return kind(f"it answered HTTP {status}", _asked_wait(headers))
        return None

    def _proxy_login(self) -> UserError:
        return UserError(
            f"The proxy for {self.server} wants a name and password (HTTP 407). Give the right "
            "ones in https_proxy and http_proxy, as in http://NAME:PASSWORD@proxy:8080."
        )


def _chain_of(error: BaseException) -> list[BaseException]:
    """The error, and those that led to it."""
    chain: list[BaseException] = []
    link: BaseException | None = error
    while link is not None and link not in chain:
        chain.append(link)
        link = link.__cause__ or link.__context__
    return chain


def _cause_in(chain: Sequence[BaseException]) -> str:
    for kind, cause in _CAUSES:
        if any(isinstance(link, kind) for link in chain):
            return cause
    for link in chain:
        if isinstance(link, OSError) and link.strerror:
            return link.strerror.lower()
    return "the connection broke"


def _asked_wait(headers: Mapping[str, str]) -> float:
    if match := re.search(r"\br=0; ?t=(\d{1,9})", headers.get("ratelimit", "")):  # Hugging Face
        return float(match[1])
    with suppress(InvalidHeader, ValueError, OverflowError):
        return Retry().parse_retry_after(headers.get("retry-after", "0"))
    return 0.0
