from pathlib import Path
from types import SimpleNamespace

import pytest

from tensormill.config.datasets import ImageDataset
from tensormill.plan import sizes

PHOTO_BYTES = 120_000


@pytest.fixture(autouse=True)
def _memory_of_64_gigabytes(monkeypatch):
    system = {"SC_PHYS_PAGES": 64 * 10**6, "SC_PAGE_SIZE": 1000}
    monkeypatch.setattr(sizes.os, "sysconf", system.get)


def shards(photos, cores=0, jobs=0, backend="pillow", **keys):
    archive = Path("data.zip")
    if photos:
        with archive.open("wb") as file:
            file.truncate(photos * PHOTO_BYTES)
    host = SimpleNamespace(
        is_on_cluster=lambda: bool(jobs), jobs=lambda: jobs, local_cores=lambda: cores
    )
    size = sizes.DatasetSize("images", ImageDataset(source=str(archive), **keys), [archive], 100)
    return sizes.default_shards(host, size, backend)


@pytest.mark.parametrize(
    ("photos", "keys", "expected"),
    [
        (4, {"cores": 16}, 1),
        (1000, {"cores": 16}, 5),
        (50_000, {"cores": 2}, 2),
        (50_000, {"cores": 48}, 48),
        (50_000, {"cores": 48, "limit": 400}, 2),
        (50_000, {"cores": 48, "backend": "huggingface"}, 16),  # as many as fit in memory
        (40, {"cores": 8, "backend": "python"}, 8),
        (None, {"cores": 16}, 16),  # it has yet to be fetched
        (None, {"cores": 16, "limit": 10}, 1),
        (1000, {"jobs": 100}, 1),
        (50_000, {"jobs": 100}, 10),
        (1_281_167, {"jobs": 100}, 100),
        (None, {"jobs": 100}, 16),
    ],
)
def test_the_default_follows_the_cores_and_the_data(photos, keys, expected):
    assert shards(photos, **keys) == expected
