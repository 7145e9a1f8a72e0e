"""A prefix in a bucket as a destination."""

import base64
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from tensormill.core.errors import UserError
from tensormill.sources.publish.outgoing import Outgoing, blocks_of
from tensormill.sources.remote.address import BucketAddress
from tensormill.sources.remote.bucket import Bucket
from tensormill.sources.remote.checksums import etag, hash_range, tag_is_md5
from tensormill.sources.remote.errors import DamagedError, damaged
from tensormill.sources.remote.objects import RemoteObject
from tensormill.sources.remote.retry_policy import Meter
from tensormill.sources.remote.settings import Storage

_LONGEST_KEY = 1024  # in bytes


@dataclass
class _Upload:
    file: Outgoing
    key: str
    id: str | None = None  # only of an upload in parts
    tags: dict[int, str] = field(default_factory=dict)  # of the parts that have arrived
    is_resumed: bool = False


class _Part(NamedTuple):
    upload: _Upload
    number: int  # from 1


class ToBucket:
    def __init__(self, url: str, storage: Storage) -> None:
        self._bucket = Bucket(BucketAddress.parse(url), storage)
        self._prefix = self._bucket.address.folder
        self._there: dict[str, RemoteObject] = {}
        self.retry_policy = self._bucket.retry_policy

    def taken(self, names: Collection[str]) -> set[str]:
        unfit = [name for name in names if not _is_key(self._prefix + name)]
        if unfit:
            raise UserError(
                f"{self._bucket.address} takes only UTF-8 names of up to {_LONGEST_KEY:,} bytes. "
                "Rename these:",
                unfit,
            )
        start = self._prefix + (next(iter(names)) if len(names) == 1 else "")
        self._there = {}
        for remote in self._bucket.objects(start):
            name = remote.key[len(self._prefix) :]
            if name in names:
                self._there[name] = remote
        return set(self._there)

    def holds(self, file: Outgoing) -> bool:
        """False also where nothing that the server keeps can show it."""
        remote = self._there[file.name]
        if remote.size != file.size:
            return False
        if remote.size == 0 or remote.tag.lower() == file.tag:
            return True
        # It is encrypted, or another tool cut it into other parts.
        checksum = self._bucket.checksum(remote, self._bucket.head(remote.key).headers)
        if checksum is None:
            return False
        hash_range(checksum.hasher, file.path, range(file.size))
        return checksum.hasher.hexdigest() == checksum.wanted

    def start_of(self, name: str, size: int) -> bytes:
        remote = self._there[name]
        if not remote.size:
            return b""
        _, start = self._bucket.start_of(remote.key, size)
        return start

    def send(self, files: Sequence[Outgoing], meter: Meter) -> None:
        small = [file for file in files if not file.is_in_parts]
        whole = [_Part(_Upload(file, self._prefix + file.name), number=1) for file in small]
        self.retry_policy.for_each(partial(self._put, meter), whole)
        large = [file for file in files if file.is_in_parts]
        mislabelled = self._send_in_parts(large, meter, resume=True)
        self._send_in_parts(mislabelled, meter, resume=False)
        self.taken({file.name for file in files})
        for file in files:
            if file.name not in self._there or self._there[file.name].size != file.size:
                address = self._bucket.address_of(self._prefix + file.name)
                raise damaged(address, "the server does not list it at its size")

    def _send_in_parts(self, files: list[Outgoing], meter: Meter, resume: bool) -> list[Outgoing]:
        """Returns those whose upload had been begun for another file with the same first parts."""
        uploads = (self._begin(file, resume) for file in files)
        parts = (
            _Part(upload, number)
            for upload in uploads
            for number in range(1, len(upload.file.part_md5s) + 1)
        )
        mislabelled = []
        with self.retry_policy.in_parallel(partial(self._put, meter), parts) as sent:
            for upload, number in sent:
                is_last = number == len(upload.file.part_md5s)
                if is_last and self._finish(upload) != upload.file.sha256:
                    mislabelled.append(upload.file)
        return mislabelled

    def _begin(self, file: Outgoing, resume: bool) -> _Upload:
        """An upload that a failed run left is taken up, if all its parts are this file's."""
        key = self._prefix + file.name
        ours = {number: digest.hex() for number, digest in enumerate(file.part_md5s, 1)}
        # Keys that may write need not be allowed to list uploads.
        left = self._bucket.call_if_allowed("list_multipart_uploads", Prefix=key) if resume else {}
        for earlier in left.get("Uploads", []):
            tags = self._parts_of(key, earlier["UploadId"]) if earlier["Key"] == key else {}
            if tags and tags.items() <= ours.items():
                return _Upload(file, key, earlier["UploadId"], tags, is_resumed=True)
        begun = self._bucket.call("create_multipart_upload", Key=key, **file.labels)
        return _Upload(file, key, begun["UploadId"])

    def _parts_of(self, key: str, upload: str) -> dict[int, str]:
        tags: dict[int, str] = {}
        while True:
            after = max(tags, default=0)
            page = self._bucket.call_if_allowed(
                "list_parts", Key=key, UploadId=upload, PartNumberMarker=after
            )
            tags |= {part["PartNumber"]: part["ETag"].strip('"') for part in page.get("Parts", [])}
            if not page.get("IsTruncated") or max(tags, default=0) == after:
                return tags

    def _finish(self, upload: _Upload) -> str | None:
        """Returns the SHA-256 that the object is labelled with."""
        parts = [{"PartNumber": n, "ETag": f'"{tag}"'} for n, tag in sorted(upload.tags.items())]
        names = {"Key": upload.key, "UploadId": upload.id}
        self._bucket.call("complete_multipart_upload", MultipartUpload={"Parts": parts}, **names)
        if not upload.is_resumed:
            return upload.file.sha256
        return self._bucket.head(upload.key).headers.get("x-amz-meta-sha256")

    def _put(self, meter: Meter, part: _Part) -> _Part:
        upload, number = part
        if number in upload.tags:
            return part
        file = upload.file
        digest = file.part_md5s[number - 1]
        body = b"".join(blocks_of(file.path, file.parts[number - 1]))
        sent = {"Key": upload.key, "Body": body, "ContentMD5": base64.b64encode(digest).decode()}
        more = {"UploadId": upload.id, "PartNumber": number} if upload.id else file.labels

        def attempt() -> str:
            operation = "upload_part" if upload.id else "put_object"
            response = self._bucket.call_once(operation, **sent, **more)
            headers = response["ResponseMetadata"]["HTTPHeaders"]
            tag = etag(headers)
            # Not every server checks Content-MD5.
            is_md5 = len(tag) == 32 and tag_is_md5(headers, in_parts=bool(upload.id))
            if is_md5 and tag.lower() != digest.hex():
                raise DamagedError("the server stored other bytes than the file had")
            return tag

        upload.tags[number] = self.retry_policy.retrying(
            attempt, self._bucket.address_of(upload.key)
        )
        meter.add(len(body))
        return part


def _is_key(text: str) -> bool:
    try:
        return len(text.encode()) <= _LONGEST_KEY
    except UnicodeEncodeError:
        return False
