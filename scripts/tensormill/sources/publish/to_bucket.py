"""A prefix in a bucket as a destination."""

import base64
import mimetypes
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial

from tensormill.core.errors import UserError
from tensormill.sources.publish.multipart import Multipart
from tensormill.sources.publish.outgoing import Outgoing, blocks_of, bytes_of
from tensormill.sources.remote.address import BucketAddress
from tensormill.sources.remote.bucket import Bucket
from tensormill.sources.remote.checksums import SHA256_HEADER, checksum_of, tag_is_md5
from tensormill.sources.remote.errors import DamagedError, damaged
from tensormill.sources.remote.meter import Meter
from tensormill.sources.remote.objects import FIRST_BYTE, RemoteObject, tag_of
from tensormill.sources.remote.settings import Storage

_LONGEST_KEY = 1024  # in bytes
_Piece = tuple[Outgoing, Multipart | None, int]  # the last is the part's place


class ToBucket:
    def __init__(self, url: str, storage: Storage) -> None:
        self._bucket = Bucket(BucketAddress.parse(url), storage)
        self._prefix = self._bucket.address.folder
        self._there: dict[str, RemoteObject] = {}
        self.retry_policy = self._bucket.retry_policy

    def taken(self, names: Collection[str]) -> set[str]:
        if unfit := [name for name in names if not _is_key(self._prefix + name)]:
            raise UserError(
                f"{self._bucket.address} takes only UTF-8 names of up to {_LONGEST_KEY:,} bytes. "
                "Rename these:",
                unfit,
            )
        start = self._prefix + (next(iter(names)) if len(names) == 1 else "")
        listed = ((one.key[len(self._prefix) :], one) for one in self._bucket.objects(start))
        self._there = {name: one for name, one in listed if name in names}
        return set(self._there)

    def holds(self, file: Outgoing) -> bool:
        """False also where nothing that the server keeps can show it."""
        one = self._there[file.name]
        if one.size != file.size or not one.size or one.tag.lower() == file.tag:
            return one.size == file.size
        # It is encrypted, or another tool cut it into other parts.
        headers, _ = self._get(one.key, FIRST_BYTE["Range"])
        checksum = checksum_of(headers, one.size, partial(self._bucket.part_size, one.key))
        if checksum is None:
            return False
        for block in blocks_of(file.path, range(file.size)):
            checksum.hasher.update(block)
        return checksum.hasher.hexdigest() == checksum.wanted

    def start_of(self, name: str, size: int) -> bytes:
        return self._get(self._prefix + name, f"bytes=0-{size - 1}")[1]

    def send(self, files: Sequence[Outgoing], meter: Meter) -> None:
        whole = [(file, None, 0) for file in files if len(file.part_md5s) == 1]
        self.retry_policy.for_each(
            partial(self._put, meter), whole, sum(one[0].size for one in whole)
        )
        again = self._send_in_parts([file for file in files if file.part_md5s[1:]], meter, True)
        self._send_in_parts(again, meter, resume=False)
        self.taken({file.name for file in files})
        for file in files:
            if file.name not in self._there or self._there[file.name].size != file.size:
                address = self._bucket.address_of(self._prefix + file.name)
                raise damaged(address, "the server does not list it at its size")

    def _send_in_parts(
        self, files: Sequence[Outgoing], meter: Meter, resume: bool
    ) -> list[Outgoing]:
        """Returns the files whose resumed upload turned out to be labelled as another file."""
        again = []
        with self.retry_policy.in_parallel(
            partial(self._put, meter), self._pieces(files, resume)
        ) as sent:
            for file, upload, place in sent:
                if upload and place == len(file.part_md5s) - 1 and not upload.finish():
                    again.append(file)
        return again

    def _pieces(self, files: Sequence[Outgoing], resume: bool) -> Iterator[_Piece]:
        for file in files:
            key = self._prefix + file.name
            upload = Multipart(self._bucket, key, file, _content_type(file), resume)
            yield from ((file, upload, place) for place in range(len(file.part_md5s)))

    def _put(self, meter: Meter, piece: _Piece) -> _Piece:
        file, upload, place = piece
        if upload and place in upload.tags:
            return piece
        key, digest = self._prefix + file.name, file.part_md5s[place]
        body = bytes_of(file.path, file.parts[place])
        headers = {"Content-MD5": base64.b64encode(digest).decode()}
        if not upload:
            headers |= {SHA256_HEADER: file.sha256, "Content-Type": _content_type(file)}

        def attempt() -> str:
            query = upload.query(place) if upload else ""
            with self._bucket.ask("PUT", key, headers, query, body) as response:
                response.read(4096)
                tag = tag_of(response.headers)
                if tag_is_md5(response.headers) and tag.lower() != digest.hex():
                    raise DamagedError("the server stored other bytes than the file had")
                return tag

        tag = self.retry_policy.retrying(attempt, self._bucket.address_of(key))
        if upload:
            upload.tags[place] = tag
        meter.add(len(body))
        return piece

    def _get(self, key: str, span: str) -> tuple[Mapping[str, str], bytes]:
        def attempt() -> tuple[Mapping[str, str], bytes]:
            with self._bucket.ask("GET", key, {"Range": span}) as response:
                return response.headers, response.read(4096)

        return self.retry_policy.retrying(attempt, self._bucket.address_of(key))


def _is_key(text: str) -> bool:
    try:
        return len(text.encode()) <= _LONGEST_KEY
    except UnicodeEncodeError:
        return False


def _content_type(file: Outgoing) -> str:
    kind, compression = mimetypes.guess_type(f"/{file.name}")
    return kind if kind and not compression else "application/octet-stream"
