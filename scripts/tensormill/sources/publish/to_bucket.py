"""A prefix in a bucket as a destination."""

import base64
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import partial

from tensormill.core.errors import UserError
from tensormill.sources.publish.outgoing import Outgoing, blocks_of
from tensormill.sources.remote.address import BucketAddress
from tensormill.sources.remote.bucket import Bucket
from tensormill.sources.remote.checksums import etag, hash_range, tag_is_md5
from tensormill.sources.remote.errors import DamagedError, damaged
from tensormill.sources.remote.meter import Meter
from tensormill.sources.remote.objects import RemoteObject
from tensormill.sources.remote.settings import Storage

_LONGEST_KEY = 1024  # in bytes


@dataclass
class _Upload:
    file: Outgoing
    key: str
    id: str | None = None  # only of an upload in parts
    tags: dict[int, str] = field(
        default_factory=dict
    )  # of the parts that the server has, by number
    is_resumed: bool = False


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
        checksum = self._bucket.checksum(one, self._bucket.start_of(one.key)[0].headers)
        if checksum:
            hash_range(checksum.hasher, file.path, range(file.size))
        return checksum is not None and checksum.hasher.hexdigest() == checksum.wanted

    def start_of(self, name: str, size: int) -> bytes:
        one = self._there[name]
        return self._bucket.start_of(one.key, size)[1] if one.size else b""

    def send(self, files: Sequence[Outgoing], meter: Meter) -> None:
        whole = [
            (_Upload(one, self._prefix + one.name), 1) for one in files if not one.part_md5s[1:]
        ]
        self.retry_policy.for_each(partial(self._put, meter), whole)
        large = [file for file in files if file.part_md5s[1:]]
        self._send_in_parts(self._send_in_parts(large, meter, resume=True), meter, resume=False)
        self.taken({file.name for file in files})
        for file in files:
            if file.name not in self._there or self._there[file.name].size != file.size:
                address = self._bucket.address_of(self._prefix + file.name)
                raise damaged(address, "the server does not list it at its size")

    def _send_in_parts(self, files: list[Outgoing], meter: Meter, resume: bool) -> list[Outgoing]:
        """Returns those whose upload had been begun for another file with the same first parts."""
        uploads = (self._begin(file, resume) for file in files)
        parts = ((one, n + 1) for one in uploads for n in range(len(one.file.part_md5s)))
        with self.retry_policy.in_parallel(partial(self._put, meter), parts) as sent:
            ended = (one for one, number in sent if number == len(one.file.part_md5s))
            return [one.file for one in ended if self._finish(one) != one.file.sha256]

    def _begin(self, file: Outgoing, resume: bool) -> _Upload:
        """An upload that a failed run left is taken up, if all its parts are this file's."""
        key = self._prefix + file.name
        ours = {number: digest.hex() for number, digest in enumerate(file.part_md5s, 1)}
        # Keys that may write need not be allowed to list uploads.
        left = self._bucket.call_if_allowed("list_multipart_uploads", Prefix=key) if resume else {}
        for one in left.get("Uploads", []):
            tags = self._parts_of(key, one["UploadId"]) if one["Key"] == key else {}
            if tags and tags.items() <= ours.items():
                return _Upload(file, key, one["UploadId"], tags, is_resumed=True)
        begun = self._bucket.call("create_multipart_upload", Key=key, **file.labels)
        return _Upload(file, key, begun["UploadId"])

    def _parts_of(self, key: str, upload: str) -> dict[int, str]:
        tags: dict[int, str] = {}
        while True:
            after = max(tags, default=0)
            page = self._bucket.call_if_allowed(
                "list_parts", Key=key, UploadId=upload, PartNumberMarker=after
            )
            tags |= {one["PartNumber"]: one["ETag"].strip('"') for one in page.get("Parts", [])}
            if not page.get("IsTruncated") or max(tags, default=0) == after:
                return tags

    def _finish(self, upload: _Upload) -> str | None:
        """Returns the SHA-256 that the object is labelled with."""
        parts = [{"PartNumber": n, "ETag": f'"{tag}"'} for n, tag in sorted(upload.tags.items())]
        names = {"Key": upload.key, "UploadId": upload.id}
        self._bucket.call("complete_multipart_upload", MultipartUpload={"Parts": parts}, **names)
        if not upload.is_resumed:
            return upload.file.sha256
        return self._bucket.start_of(upload.key)[0].headers.get("x-amz-meta-sha256")

    def _put(self, meter: Meter, part: tuple[_Upload, int]) -> tuple[_Upload, int]:
        upload, number = part
        if number in upload.tags:
            return part
        file, digest = upload.file, upload.file.part_md5s[number - 1]
        body = b"".join(blocks_of(file.path, file.parts[number - 1]))
        sent = {"Key": upload.key, "Body": body, "ContentMD5": base64.b64encode(digest).decode()}
        more = {"UploadId": upload.id, "PartNumber": number} if upload.id else file.labels

        def attempt() -> str:
            operation = "upload_part" if upload.id else "put_object"
            answer = self._bucket.call_once(operation, **sent, **more)
            tag = etag(headers := answer["ResponseMetadata"]["HTTPHeaders"])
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
