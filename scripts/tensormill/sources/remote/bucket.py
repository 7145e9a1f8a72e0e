"""Requests to one bucket.

botocore finds the keys and the address, signs everything, and makes the requests that are few.
Listings and objects' bytes go straight over HTTP: botocore's client takes several times longer
over them than the server does.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from urllib.parse import quote, urlsplit

from botocore import exceptions
from botocore.parsers import ResponseParserError

from tensormill.core.errors import UserError
from tensormill.sources.remote.account import open_account, unusable_settings
from tensormill.sources.remote.address import BucketAddress
from tensormill.sources.remote.connections import Connections, Response, explained
from tensormill.sources.remote.errors import UnreachableError
from tensormill.sources.remote.listing_page import MOST_PAGE_BYTES, Page, page_query, parse_page
from tensormill.sources.remote.objects import RemoteObject
from tensormill.sources.remote.refusals import refusal
from tensormill.sources.remote.retry_policy import RetryPolicy
from tensormill.sources.remote.settings import Storage
from tensormill.sources.remote.signing import signed

_NETWORK_ERRORS = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
)


class Bucket:
    def __init__(self, address: BucketAddress, storage: Storage) -> None:
        self.address = address
        self._storage = storage
        self._connect(region=None)
        self.retry_policy = RetryPolicy(storage, self._account.client.meta.endpoint_url)

    def address_of(self, key: str) -> str:
        return str(BucketAddress(self.address.scheme, self.address.bucket, key))

    def call(self, operation: str, **arguments: Any) -> Any:
        """One of the botocore client's operations on this bucket, with retries."""
        key = arguments.get("Key", self.address.key)
        return self.retry_policy.retrying(
            lambda: self._call_once(operation, key, arguments), self.address_of(key)
        )

    def objects(self, prefix: str) -> Iterator[RemoteObject]:
        marker: str | None = ""
        while marker is not None:
            page = self.page(prefix, marker)
            if page.next_marker in (marker, ""):
                raise self._not_s3()
            yield from page.objects
            marker = page.next_marker

    def page(self, prefix: str, marker: str = "", delimiter: str = "") -> Page:
        # OBS's parallel file systems repeat a page for ever if keys are escaped.
        query = page_query(prefix, marker, delimiter, escape_keys=self.address.scheme != "obs")

        def attempt() -> bytes:
            with self.ask("GET", "", {}, query) as response:
                return response.read(MOST_PAGE_BYTES) + response.read(1)

        try:
            return parse_page(self.retry_policy.retrying(attempt, str(self.address)))
        except ValueError:
            raise self._not_s3() from None

    def part_size(self, key: str, number: int) -> int | None:
        try:
            head = self.call("head_object", Key=key, PartNumber=number)
        except UnreachableError:
            raise
        except UserError:  # not every server knows the question
            return None
        return int(head["ContentLength"]) if head.get("PartsCount") else None

    @contextmanager
    def ask(
        self,
        method: str,
        key: str,
        headers: Mapping[str, str],
        query: str = "",
        body: bytes | None = None,
    ) -> Iterator[Response]:
        """One try."""
        for may_move in (True, False):
            target = self._path + quote(key) + (query and f"?{query}")
            signed = self._signed(method, target, headers)
            with self._connections.ask(method, target, signed, body) as response:
                if response.status in (200, 206, 416):
                    yield response
                    return
                error = response.read(4096)
                if not (may_move and self._moved_to_region(response.headers, error)):
                    code = _field("Code", error)
                    raise self._refusal(key or self.address.key, response.status, code)

    def _signed(self, method: str, target: str, headers: Mapping[str, str]) -> Mapping[str, str]:
        if self._account.credentials is None:
            return headers
        keys = self._account.credentials.get_frozen_credentials()
        return signed(keys, self._region, method, self._server, target, headers)

    def _connect(self, region: str | None) -> None:
        self._account = open_account(self.address.scheme, self._storage, region)
        client = self._account.client
        self._region: str = client.meta.region_name.replace("aws-global", "us-east-1")
        # Only in making such an address does botocore tell where a bucket's objects are.
        names = {"Bucket": self.address.bucket, "Key": "k"}
        try:
            parts = urlsplit(client.generate_presigned_url("get_object", names))
        except exceptions.BotoCoreError as error:
            raise unusable_settings(self.address.scheme, error) from None
        self._server, self._path = f"{parts.scheme}://{parts.netloc}", parts.path.removesuffix("k")
        self._connections = Connections(self._server, self._storage)

    def _moved_to_region(self, headers: Mapping[str, str], error: bytes) -> bool:
        """botocore follows a bucket to its region by itself, and our own requests must too."""
        region = headers.get("x-amz-bucket-region") or _field("Region", error) or self._region
        if moved := region != self._region:
            self._connect(region)
        return moved

    def _call_once(self, operation: str, key: str, arguments: Mapping[str, Any]) -> Any:
        try:
            return getattr(self._account.client, operation)(Bucket=self.address.bucket, **arguments)
        except exceptions.ClientError as error:
            status = error.response["ResponseMetadata"]["HTTPStatusCode"]
            code = error.response.get("Error", {}).get("Code") or ""
            raise self._refusal(key, status, code) from None
        except _NETWORK_ERRORS as error:
            raise explained(error, self._server) from None
        except ResponseParserError:
            raise self._not_s3() from None
        except exceptions.BotoCoreError as error:
            raise unusable_settings(self.address.scheme, error) from None

    def _refusal(self, key: str, status: int, code: str) -> Exception:
        return refusal(replace(self.address, key=key), self._account, status, code)

    def _not_s3(self) -> UserError:
        return UserError(
            f"{self.address}: {self._server} does not list objects as an S3 server does. "
            f"Check storage.{self.address.scheme}.endpoint: a web console has another port."
        )


def _field(name: str, error: bytes) -> str:
    found = re.search(rf"<{name}>([-\w]{{1,60}})</".encode(), error)
    return found[1].decode() if found else ""
