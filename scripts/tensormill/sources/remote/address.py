"""Remote addresses, and which part of one may be shown. No message here repeats its input."""

import re
from dataclasses import dataclass
from urllib.parse import urlsplit, urlunsplit

BUCKET_SCHEMES = ("s3", "obs")
_WEB_SCHEMES = ("https", "http")
_SCHEME = re.compile(r"\s*([A-Za-z][A-Za-z0-9+.-]+)://")
_BUCKET = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,254}")
# As huggingface_hub writes them. Only a pull request's or a conversion's revision has bare slashes.
HUB_ADDRESS = re.compile(
    r"hf://(?:(?P<kind>model|dataset|space)s/)?(?P<repository>(?!datasets/)\w[\w.-]*/\w[\w.-]*)"
    r"(?:@(?P<revision>refs/(?:pr|convert)/[^/]+|[^/]+))?(?:/(?P<path>.*))?"
)
_SIGNED = re.compile(r"(?i)(^|[?&])((x-[a-z]+-)?signature|sig)=")
# What changes each time that S3, OBS, OSS, CloudFront, Google or Azure signs the same object.
_PART_OF_SIGNATURE = re.compile(
    r"(?i)(x-(amz|goog|obs|oss)-[-a-z]+|signature|expires|(aws|oss)?accesskeyid|security-token"
    r"|policy|key-pair-id|sig|s[etpvr]|spr|sip|sk[a-z]+)="
)


@dataclass(frozen=True)
class BucketAddress:
    scheme: str
    bucket: str
    key: str  # as typed: no escapes are read, as in `aws s3 cp`

    @classmethod
    def parse(cls, url: str) -> "BucketAddress":
        scheme, _, rest = url.partition("://")
        bucket, _, key = rest.partition("/")
        return cls(scheme, bucket, key)

    def __str__(self) -> str:
        return f"{self.scheme}://{self.bucket}/{self.key}"

    @property
    def folder(self) -> str:
        """The key as a prefix."""
        return self.key if self.key.endswith("/") or not self.key else f"{self.key}/"


def is_remote(url: str) -> bool:
    return _SCHEME.match(url) is not None


def is_bucket(url: str) -> bool:
    return url.partition("://")[0] in BUCKET_SCHEMES


def is_web(url: str) -> bool:
    return url.partition("://")[0] in _WEB_SCHEMES


def checked_address(text: str) -> str:
    """The address in its usual spelling. Raises ValueError with the cause and the remedy."""
    scheme, _, rest = text.strip().partition("://")
    url = f"{scheme.lower()}://{rest}"
    if is_bucket(url):
        return _checked_bucket_address(BucketAddress.parse(url))
    if HUB_ADDRESS.fullmatch(url):
        return url
    if url.startswith("hf://"):
        raise ValueError("expected hf://OWNER/MODEL/PATH or hf://datasets/OWNER/NAME/PATH")
    if not is_web(url):
        raise ValueError(
            f"{scheme}:// addresses cannot be read; use s3://, obs://, hf:// or https://"
        )
    try:
        parts = urlsplit(url)
        if parts.hostname and parts.port != 0 and not re.search(r"[\s\\]", parts.netloc):
            return urlunsplit(parts._replace(fragment=""))
    except ValueError:
        pass
    raise ValueError(
        "the address has no valid host and port. In a password, write / as %2F, ? as %3F, # as %23"
    )


def _checked_bucket_address(address: BucketAddress) -> str:
    if "@" in address.bucket or (":" in address.bucket and "@" in address.key):
        raise ValueError("keys come from the environment; take them out of the address")
    if not _BUCKET.fullmatch(address.bucket):
        raise ValueError(
            f"expected {address.scheme}://BUCKET/KEY. A server's name and port belong in "
            f"storage.{address.scheme}.endpoint"
        )
    if _SIGNED.search(address.key):
        raise ValueError("a presigned address starts with https://; use it as it was given")
    return str(address)


def public_form(url: str) -> str:
    """A checked address without its password and its query, either of which may be a secret."""
    if not is_web(url):
        return url
    parts = urlsplit(url)
    return urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], parts.path, "", ""))


def identity(url: str) -> str:
    """The same for every signature of one object. It may hold a token, so only hash it."""
    if not is_web(url):
        return url
    query = urlsplit(url).query
    if _SIGNED.search(query):
        query = "&".join(pair for pair in query.split("&") if not _PART_OF_SIGNATURE.match(pair))
    return f"{public_form(url)}?{query}"


def checked_endpoint(text: str) -> str:
    """A server's address, with https:// where no scheme is given. Raises ValueError."""
    url = checked_address(text if is_remote(text) else f"https://{text.strip()}")
    if not is_web(url) or public_form(url) != url:
        raise ValueError("expected a server's address, such as https://host:9000, with no keys")
    return url.rstrip("/")
