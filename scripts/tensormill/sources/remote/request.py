"""What a plan tells the scripts that look at a location and fetch it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensormill.sources.limits import SourceLimits
from tensormill.sources.location import Location
from tensormill.sources.remote.settings import Storage


def read_request(request: Mapping[str, Any]) -> tuple[Location, SourceLimits, Storage]:
    file = request["secret_file"]
    secret_url = Path(file).read_text(encoding="utf-8") if file else None
    return (
        Location(request["url"], request["sha256"], secret_url=secret_url),
        SourceLimits(**request["limits"]),
        Storage.from_record(request["storage"]),
    )
