"""Guessing how many samples a dataset has before it is listed, and how many shards they deserve."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tensormill.config.datasets import Dataset
from tensormill.core.errors import UserError
from tensormill.plan.host import Host
from tensormill.plan.resources import shard_megabytes
from tensormill.sources.walk import is_folder, walk

_BYTES_A_SAMPLE = {"images": 120_000, "texts": 500, "audio": 200_000}
# A shard has about as much to do as it takes to start one.
_SAMPLES_A_SHARD = {"images": 200, "texts": 1000, "audio": 50}
_SAMPLES_A_SHARD_OF_A_FUNCTION = 4  # it may take any time
_TIMES_AS_MANY_ON_A_CLUSTER = 25  # where a job waits in a queue, and starts Snakemake
_MAX_ON_A_CLUSTER = 256
_ON_A_CLUSTER_IF_UNKNOWN = 16
_ALWAYS_FIT_IN_MEMORY = 8


@dataclass(frozen=True)
class DatasetSize:
    kind: str
    dataset: Dataset
    paths: Sequence[Path]  # of its source
    max_entries: int

    @property
    def is_known(self) -> bool:
        """A source may have yet to be fetched or made, and a function may find any number in it."""
        return all(map(os.path.exists, self.paths)) and not self.dataset.sample_function

    def samples(self, enough: int) -> int:
        """Roughly, by the sizes of the source's files. It stops looking at `enough`."""
        if self.dataset.limit:
            enough = min(enough, self.dataset.limit.count)
        samples = 0
        with suppress(OSError, UserError):  # staging reports a source that cannot be read
            for size in self._file_sizes():
                samples += max(size // _BYTES_A_SAMPLE[self.kind], 1)
                if samples >= enough:
                    return enough
        return samples

    def _file_sizes(self) -> Iterator[int]:
        for path in self.paths:
            if path.is_dir():
                for _, entry in walk(path, self.max_entries):
                    if not is_folder(entry):
                        yield entry.stat().st_size
            elif path.exists():
                yield path.stat().st_size


def default_shards(host: Host, size: DatasetSize, backend: str) -> int:
    """As many as can run at once, unless the dataset is too small to keep them busy."""
    samples_a_shard = _SAMPLES_A_SHARD[size.kind]
    if backend == "python":
        samples_a_shard = _SAMPLES_A_SHARD_OF_A_FUNCTION
    if host.is_on_cluster():
        samples_a_shard *= _TIMES_AS_MANY_ON_A_CLUSTER
        at_once = min(host.jobs(), _MAX_ON_A_CLUSTER if size.is_known else _ON_A_CLUSTER_IF_UNKNOWN)
    else:
        megabytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 10**6
        fit_in_memory = max(megabytes // shard_megabytes(backend), _ALWAYS_FIT_IN_MEMORY)
        at_once = min(host.local_cores(), fit_in_memory)
    samples = at_once * samples_a_shard
    if size.is_known:
        samples = size.samples(enough=samples)
    elif size.dataset.limit:
        samples = min(samples, size.dataset.limit.count)
    return max(samples // samples_a_shard, 1)
