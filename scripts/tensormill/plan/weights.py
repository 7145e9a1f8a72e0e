"""The step from a checkpoint to a result folder of weight files."""

from dataclasses import replace
from functools import cache
from pathlib import Path

from tensormill.config.model import Config
from tensormill.config.weights import Conversion
from tensormill.core.digests import value_digest
from tensormill.core.manifest import MANIFEST
from tensormill.plan.fingerprints import data_fingerprint
from tensormill.plan.host import Host
from tensormill.plan.sources import SourcePlan
from tensormill.plan.stage import StagePlan, blaming
from tensormill.plan.step import Step
from tensormill.sources.location import Location, local_path
from tensormill.weights.locate import part_to_stage
from tensormill.weights.options import TENSORS_TABLE
from tensormill.weights.source import Source

WEIGHTS = "results/weights/{conversion}"
_OUR_FOLDERS = (
    "work/sources",
    "results/images",
    "results/texts",
    "results/audio",
    "results/weights",
)  # no search looks in these


class WeightsPlan(StagePlan):
    """A local checkpoint is not staged: a prefix is no file, and an index needs its neighbours."""

    target, section = "weights", "weights"

    def __init__(self, host: Host, config: Config, sources: SourcePlan) -> None:
        super().__init__(host, config)
        self._sources = sources
        self._staged: dict[str, Location] = {}
        for name, conversion in config.weights.items():
            with blaming(f"weights.{name}.source"):
                if location := part_to_stage(conversion.source.plain()):
                    sources.add(f"weights.{name}.source", location)
                    self._staged[name] = location
        self.step = cache(self._converting)  # it searches the user's folder

    def results(self) -> list[str]:
        return [f"{WEIGHTS}/{MANIFEST}".format(conversion=name) for name in self._config.weights]

    def staged(self, conversion: str) -> list[str]:
        location = self._staged.get(conversion)
        return [self._sources.staged(location)] if location else []

    def made_by_rule(self, conversion: str) -> list[str]:
        path = self._path(conversion)
        return (
            [str(path)]
            if not self.staged(conversion) and self._sources.is_made_by_rule(path)
            else []
        )

    def _converting(self, conversion: str) -> Step:
        entry = self._conversion(conversion)
        output = f"{WEIGHTS}/{MANIFEST}".format(conversion=conversion)
        env = "tensorflow" if entry.reader == "tensorflow" else "weights"
        step = self._step(
            "weights/convert_weights.py", env, output, {"conversion": entry.model_dump()}
        )
        avoid = [self._host.path(folder) for folder in _OUR_FOLDERS]
        source = Source(
            self._path(conversion), entry.source.inside, None, avoid, self._config.limits.entries
        )
        data = self._host.settled(
            str(step.output), lambda: self._data_fingerprint(conversion, source)
        )
        return replace(
            step,
            made_from=[*step.made_from, data],
            job_args={"source": source.as_record()},
            other_outputs=[TENSORS_TABLE],
        )

    def _data_fingerprint(self, conversion: str, source: Source) -> str:
        """Of the checkpoint that the source leads to now, and of nothing else in its folder."""
        if self.staged(conversion):
            return self._sources.step_of(self._staged[conversion]).fingerprint
        if self.made_by_rule(conversion):  # it may not exist yet, and is Snakemake's to watch
            return ""
        with blaming(f"weights.{conversion}.source"):
            files = [file for file in source.checkpoint().files if file.is_file()]
            for file in files:
                self._sources.outputs.require_outside(file)
        return value_digest({str(file): data_fingerprint(file, 1) for file in files})

    def _conversion(self, name: str) -> Conversion:
        return self._entry(self._config.weights, name)

    def _path(self, conversion: str) -> Path:
        return local_path(self._conversion(conversion).source.url)
