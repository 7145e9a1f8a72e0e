"""The `storage` section."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, Field, model_validator

from tensormill.fields import ANY_CASE, Count, Section
from tensormill.sources.remote.address import checked_endpoint
from tensormill.sources.remote.settings import Addressing, Storage

_LIKE_A_KEY = re.compile(r"(?i)key|secret|token|password|^[as]k$")


class ServiceSection(Section):
    """One kind of object storage. Its keys come from the environment."""

    endpoint: Annotated[str, AfterValidator(checked_endpoint)] | None = None
    """The server, such as obs.cn-north-4.myhuaweicloud.com or http://minio:9000."""
    region: str | None = None
    """For signing. An OBS endpoint names its own, and AWS tells a bucket's."""
    addressing: Annotated[Addressing, ANY_CASE] | None = None
    """Whether the bucket's name goes in the path or, if virtual, before the server's name."""
    profile: str | None = None
    """A profile in ~/.aws to take the keys from."""
    requester_pays: bool = False
    """Agree to be charged for requests, without which a requester-pays bucket refuses them."""

    @model_validator(mode="before")
    @classmethod
    def _holds_no_keys(cls, value: Any) -> Any:
        if isinstance(value, dict) and any(_LIKE_A_KEY.search(str(name)) for name in value):
            raise ValueError(
                "keys never go in this file. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
                "for obs:// OBS_ACCESS_KEY_ID and OBS_SECRET_ACCESS_KEY"
            )
        return value


class StorageSection(Section):
    """How s3://, obs://, hf:// and https:// addresses are reached. No result depends on it."""

    s3: ServiceSection = ServiceSection()
    obs: ServiceSection = ServiceSection()
    connections: Annotated[Count, Field(le=256)] = Storage.connections
    """Requests at a time, for one location."""
    timeout: Annotated[float, Field(gt=0, le=3600)] = Storage.timeout
    """Seconds of silence after which a request has failed."""
    retries: Annotated[int, Field(ge=0, le=100)] = Storage.retries
    """Further tries of a failed request, with growing waits between them."""
    offline: bool = Storage.offline
    """Never look at a server, and use what has been fetched."""

    def plain(self) -> Storage:
        return Storage.from_record(self.model_dump())
