"""A bucket, through botocore. An address in it stands for an object, a prefix or a checkpoint."""

import re
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from botocore import exceptions
from botocore.parsers import ResponseParserError
from urllib3.exceptions import HTTPError

from tensormill.core.errors import UserError
from tensormill.core.phrases import did_you_mean
from tensormill.sources.remote import errors
from tensormill.sources.remote.account import open_account, refusal, unusable_settings
from tensormill.sources.remote.address import BucketAddress
from tensormill.sources.remote.checksums import Checksum, checksum_of, etag
from tensormill.sources.remote.network import Response
from tensormill.sources.remote.objects import (
    Contents,
    RemoteObject,
    Store,
    as_file,
    as_folder,
    range_header,
    size_of,
)
from tensormill.sources.remote.retry_policy import RetryPolicy
from tensormill.sources.remote.settings import Storage

_CHECKPOINT_ENDING = re.compile(r"\.(index|data-\d{5}-of-\d{5})")
_NETWORK_ERRORS = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    HTTPError,
)


class Bucket(Store):
    def __init__(self, address: BucketAddress, storage: Storage) -> None:
        self.address = address
        self._account = open_account(address.scheme, storage)
        self._account.client.meta.events.register("response-received.s3", self._inspect)
        self._always = {"Bucket": address.bucket}
        if getattr(storage, address.scheme).requester_pays:
            self._always["RequestPayer"] = "requester"
        self.retry_policy = RetryPolicy(storage, self._account.network.server)

    def address_of(self, key: str) -> str:
        return str(replace(self.address, key=key))

    def call(self, operation: str, **arguments: Any) -> Any:
        """One of the botocore client's operations on this bucket, with retries."""
        address = self.address_of(arguments.get("Key", self.address.key))
        return self.retry_policy.retrying(partial(self.call_once, operation, **arguments), address)

    def call_once(self, operation: str, **arguments: Any) -> Any:
        try:
            with self._account.network.explaining(*_NETWORK_ERRORS):
                return getattr(self._account.client, operation)(**self._always, **arguments)
        except exceptions.ClientError as error:
            address = replace(self.address, key=arguments.get("Key", self.address.key))
            raise refusal(address, self._account, error.response) from None
        except ResponseParserError:
            raise self._not_s3() from None
        except exceptions.BotoCoreError as error:
            raise unusable_settings(self.address.scheme, error) from None

    @contextmanager
    def get(self, key: str, span: range | None) -> Iterator[Response]:
        response = self.call_once("get_object", Key=key, **range_header(span))
        with closing(response["Body"]) as body:
            read = self._account.network.explaining(*_NETWORK_ERRORS)(body.read)
            head = response["ResponseMetadata"]
            yield Response(head["HTTPStatusCode"], head["HTTPHeaders"], read)

    def objects(self, prefix: str) -> Iterator[RemoteObject]:
        """By the first version of the listing, which every server has."""
        after: dict[str, str] = {}
        while True:
            page = self.call("list_objects", Prefix=prefix, **after)
            last = ""
            for entry in page.get("Contents", []):
                last = entry["Key"]
                yield RemoteObject(entry["Key"], entry["Size"], entry.get("ETag", "").strip('"'))
            if not page.get("IsTruncated"):
                return
            marker = page.get("NextMarker") or last
            if marker in ("", after.get("Marker")):
                raise self._not_s3()
            after = {"Marker": marker}

    def require_same(self, remote: RemoteObject, response: Response) -> None:
        if remote.tag and etag(response.headers) != remote.tag:
            raise errors.changed_meanwhile(self.address_of(remote.key))

    def checksum(self, remote: RemoteObject, headers: Mapping[str, str]) -> Checksum | None:
        def part_size(number: int) -> int | None:
            head = self.call_if_allowed("head_object", Key=remote.key, PartNumber=number)
            return int(head["ContentLength"]) if head.get("PartsCount") else None

        return checksum_of(headers, remote.size, part_size)

    def call_if_allowed(self, operation: str, **arguments: Any) -> Any:
        """Returns nothing where the server lacks the operation, or the keys may not use it."""
        try:
            return self.call(operation, **arguments)
        except errors.UnreachableError:
            raise
        except UserError:
            return {}

    def contents(self, max_entries: int) -> Contents:
        key = self.address.key
        prefix = self.address.folder
        may_be_object = key != prefix
        # The object comes first, since reading it may be allowed where listing is not.
        if may_be_object:
            with suppress(errors.MissingError, errors.DeniedError):  # a listing then says which
                response = self.head(key)
                size = size_of(response)
                if size:
                    in_ranges = response.status == 206
                    return as_file(key, RemoteObject(key, size, etag(response.headers), in_ranges))
        listed = ((remote.key[len(prefix) :], remote) for remote in self.objects(prefix))
        folder = as_folder(str(self.address), listed, max_entries)
        if folder.files or folder.folders:
            return folder
        found = self._starting_with(key, max_entries) if may_be_object else None
        if found:
            return found
        raise errors.MissingError(
            f"{self.address} does not exist, or is an empty folder.{self._suggestion()}"
        )

    def _starting_with(self, key: str, max_entries: int) -> Contents | None:
        """An object that only a listing shows, or the files of a TensorFlow checkpoint."""
        files = []
        for remote in islice(self.objects(key), max_entries):
            if remote.key == key:
                return as_file(key, remote)
            if _CHECKPOINT_ENDING.fullmatch(remote.key[len(key) :]):
                files.append((remote.key.rpartition("/")[2], remote))
        return as_folder(str(self.address), files, max_entries) if files else None

    def _suggestion(self) -> str:
        parent, slash, name = self.address.key.rstrip("/").rpartition("/")
        page = self.call_if_allowed("list_objects", Prefix=parent + slash, Delimiter="/")
        keys = [entry["Key"] for entry in page.get("Contents", [])]
        keys += [entry["Prefix"].rstrip("/") for entry in page.get("CommonPrefixes", [])]
        names = {key.rpartition("/")[2] for key in keys} - {name}
        return did_you_mean(name, names) or " Check the address."

    def _inspect(self, event_name: str, response_dict: Any, parsed_response: Any, **_: Any) -> None:
        """Called by botocore before it judges an answer."""
        if response_dict is None:
            return
        # It would take a web page for an empty listing, or for a passing fault.
        is_listing = event_name.endswith(".ListObjects") and response_dict["status_code"] == 200
        if is_listing and b"ListBucketResult" not in response_dict["body"]:
            raise self._not_s3()
        # It follows a bucket to another region only if the error's body names that.
        region = response_dict["headers"].get("x-amz-bucket-region")
        if region and "Error" in parsed_response:
            parsed_response["Error"]["Region"] = region

    def _not_s3(self) -> UserError:
        return UserError(
            f"{self.address}: {self._account.network.server} does not list objects as an S3 server "
            f"does. Check storage.{self.address.scheme}.endpoint: a web console has another port."
        )
