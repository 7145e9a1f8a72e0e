"""How to reach object storage. Keys are never among these settings."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal

Addressing = Literal["path", "virtual"]


@dataclass(frozen=True)
class Service:
    endpoint: str | None = None
    region: str | None = None
    addressing: Addressing | None = None
    profile: str | None = None
    requester_pays: bool = False


@dataclass(frozen=True)
class Storage:
    s3: Service = Service()
    obs: Service = Service()
    connections: int = 16
    timeout: float = 30.0
    retries: int = 4
    offline: bool = False

    def as_record(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Storage":
        return cls(**{**record, "s3": Service(**record["s3"]), "obs": Service(**record["obs"])})
