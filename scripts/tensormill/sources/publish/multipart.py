"""The upload of one large file, in parts. One that a failed run left unfinished is taken up."""

from urllib.parse import quote

from tensormill.core.errors import UserError
from tensormill.sources.publish.outgoing import Outgoing
from tensormill.sources.remote.bucket import Bucket
from tensormill.sources.remote.errors import UnreachableError


class Multipart:
    def __init__(
        self, bucket: Bucket, key: str, file: Outgoing, content_type: str, resume: bool
    ) -> None:
        self._bucket, self._key, self._file = bucket, key, file
        self.tags: dict[int, str] = {}  # of the parts that the server has, by place
        self._resumed = self._unfinished() if resume else None
        self._id: str = (
            self._resumed
            or bucket.call(
                "create_multipart_upload",
                Key=key,
                ContentType=content_type,
                Metadata={"sha256": file.sha256},
            )["UploadId"]
        )

    def query(self, place: int) -> str:
        return f"partNumber={place + 1}&uploadId={quote(self._id, safe='')}"

    def finish(self) -> bool:
        """False if it had been begun for another file with the same first parts."""
        parts = [{"PartNumber": n + 1, "ETag": f'"{tag}"'} for n, tag in sorted(self.tags.items())]
        self._bucket.call(
            "complete_multipart_upload",
            Key=self._key,
            UploadId=self._id,
            MultipartUpload={"Parts": parts},
        )
        if not self._resumed:
            return True
        head = self._bucket.call("head_object", Key=self._key)
        labels = {name.lower(): value for name, value in head["Metadata"].items()}
        return labels.get("sha256") == self._file.sha256

    def _unfinished(self) -> str | None:
        """The id of an upload to this key all of whose parts are this file's."""
        ours = {place: digest.hex() for place, digest in enumerate(self._file.part_md5s)}
        try:
            listed = self._bucket.call("list_multipart_uploads", Prefix=self._key)
            for upload in listed.get("Uploads", []):
                tags = self._parts_of(upload["UploadId"]) if upload["Key"] == self._key else {}
                if tags and tags.items() <= ours.items():
                    self.tags = tags
                    return str(upload["UploadId"])
        except UnreachableError:
            raise
        except UserError:  # keys that may write need not be allowed to ask this
            pass
        return None

    def _parts_of(self, upload: str) -> dict[int, str]:
        tags: dict[int, str] = {}
        while True:
            after = max(tags, default=-1) + 1
            page = self._bucket.call(
                "list_parts", Key=self._key, UploadId=upload, PartNumberMarker=after
            )
            tags |= {one["PartNumber"] - 1: one["ETag"].strip('"') for one in page.get("Parts", [])}
            if not page.get("IsTruncated") or max(tags, default=-1) < after:
                return tags
