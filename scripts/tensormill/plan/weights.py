"""The step from a checkpoint to a result folder of weight files."""

from dataclasses import replace
from functools import cache

from tensormill.config.model import Config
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
        self._locations = {
            name: {key: one.plain() for key in ("source", "like") if (one := getattr(entry, key))}
            for name, entry in config.weights.items()
        }
        self._staged: dict[tuple[str, str], Location] = {}
        for name, locations in self._locations.items():
            for key, location in locations.items():
                with blaming(f"weights.{name}.{key}"):
                    if part := part_to_stage(location):
                        sources.add(f"weights.{name}.{key}", part)
                        self._staged[name, key] = part
        self.step = cache(self._converting)  # it searches the user's folder

    def results(self) -> list[str]:
        return [f"{WEIGHTS}/{MANIFEST}".format(conversion=name) for name in self._config.weights]

    def staged(self, conversion: str) -> list[str]:
        return self._receipt(conversion, "source")

    def staged_like(self, conversion: str) -> list[str]:
        return self._receipt(conversion, "like")

    def made_by_rule(self, conversion: str) -> list[str]:
        keys = self._entry(self._locations, conversion)
        made = (key for key in keys if self._is_made_by_rule(conversion, key))
        return [str(self._source(conversion, key).path) for key in made]

    def _receipt(self, conversion: str, key: str) -> list[str]:
        location = self._staged.get((conversion, key))
        return [self._sources.staged(location)] if location else []

    def _is_made_by_rule(self, conversion: str, key: str) -> bool:
        path = self._source(conversion, key).path
        return (conversion, key) not in self._staged and self._sources.is_made_by_rule(path)

    def _converting(self, conversion: str) -> Step:
        entry = self._entry(self._config.weights, conversion)
        output = f"{WEIGHTS}/{MANIFEST}".format(conversion=conversion)
        env = "tensorflow" if entry.reader == "tensorflow" else "weights"
        step = self._step(
            "weights/convert_weights.py", env, output, {"conversion": entry.model_dump()}
        )
        keys = self._locations[conversion]
        data = self._host.settled(
            str(step.output),
            lambda: value_digest([self._data_fingerprint(conversion, key) for key in keys]),
        )
        records = {key: self._source(conversion, key).as_record() for key in keys}
        return replace(
            step,
            made_from=[*step.made_from, data],
            job_args={"like": None} | records,
            other_outputs=[TENSORS_TABLE],
        )

    def _data_fingerprint(self, conversion: str, key: str) -> str:
        """Of the checkpoint that the location leads to now, and of nothing else in its folder."""
        if location := self._staged.get((conversion, key)):
            return self._sources.step_of(location).fingerprint
        if self._is_made_by_rule(conversion, key):  # it may not exist yet, and Snakemake watches it
            return ""
        with blaming(f"weights.{conversion}.{key}"):
            checkpoint = self._source(conversion, key).checkpoint()
            files = [file for file in checkpoint.files if file.is_file()]
            for file in files:
                self._sources.outputs.require_outside(file)
        return value_digest({str(file): data_fingerprint(file, 1) for file in files})

    def _source(self, conversion: str, key: str) -> Source:
        location = self._locations[conversion][key]
        return Source(
            local_path(location.url),
            location.inside,
            avoid=[self._host.path(folder) for folder in _OUR_FOLDERS],
            max_entries=self._config.limits.entries,
            is_target=key == "like",
        )
