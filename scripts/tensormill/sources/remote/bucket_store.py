"""What an s3:// or obs:// address stands for: an object, a prefix or a checkpoint's files."""

import re
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from itertools import islice

from tensormill.core.errors import UserError
from tensormill.core.phrases import did_you_mean
from tensormill.sources.remote.address import BucketAddress
from tensormill.sources.remote.bucket import Bucket
from tensormill.sources.remote.connections import Response
from tensormill.sources.remote.errors import DeniedError, MissingError
from tensormill.sources.remote.key_names import as_file, as_folder
from tensormill.sources.remote.objects import FIRST_BYTE, Contents, RemoteObject, described
from tensormill.sources.remote.settings import Storage

_CHECKPOINT_ENDING = re.compile(r"\.(index|data-\d{5}-of-\d{5})")


class BucketStore:
    def __init__(self, url: str, storage: Storage) -> None:
        self._address = BucketAddress.parse(url)
        self._bucket = Bucket(self._address, storage)
        self.retry_policy = self._bucket.retry_policy

    def address_of(self, key: str) -> str:
        return self._bucket.address_of(key)

    def get(self, key: str, headers: Mapping[str, str]) -> AbstractContextManager[Response]:
        return self._bucket.ask("GET", key, headers)

    def part_size(self, key: str, number: int) -> int | None:
        return self._bucket.part_size(key, number)

    def contents(self, most_entries: int) -> Contents:
        key, prefix = self._address.key, self._address.folder
        # The object comes first, since reading it may be allowed where listing is not.
        exact = self._object(key) if key != prefix else None
        if exact and exact.size:
            return as_file(key, exact)
        listed = ((one.key[len(prefix) :], one) for one in self._bucket.objects(prefix))
        folder = as_folder(str(self._address), listed, most_entries)
        if folder.files or folder.folders:
            return folder
        if key != prefix and (found := self._starting_with(key, most_entries)):
            return found
        raise MissingError(
            f"{self._address} does not exist, or is an empty folder.{self._suggestion()}"
        )

    def _object(self, key: str) -> RemoteObject | None:
        def attempt() -> RemoteObject:
            with self.get(key, FIRST_BYTE) as response:
                return described(key, response)

        with suppress(MissingError, DeniedError):  # a listing then says which it is
            return self.retry_policy.retrying(attempt, self.address_of(key))
        return None

    def _starting_with(self, key: str, most_entries: int) -> Contents | None:
        """An object that only a listing shows, or the files of a TensorFlow checkpoint."""
        files = []
        for one in islice(self._bucket.objects(key), most_entries):
            if one.key == key:
                return as_file(key, one)
            if _CHECKPOINT_ENDING.fullmatch(one.key[len(key) :]):
                files.append((one.key.rpartition("/")[2], one))
        return as_folder(str(self._address), files, most_entries) if files else None

    def _suggestion(self) -> str:
        parent, slash, name = self._address.key.rstrip("/").rpartition("/")
        names = set()
        with suppress(UserError):
            page = self._bucket.page(parent + slash, delimiter="/")
            keys = [one.key for one in page.objects] + [one.rstrip("/") for one in page.folders]
            names = {key.rpartition("/")[2] for key in keys} - {name}
        return did_you_mean(name, names) or " Check the address."
