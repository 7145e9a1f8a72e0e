"""The step from a checkpoint to a result folder of weight files."""

from functools import cache

from tensormill.config.model import Config
from tensormill.core.digests import value_digest
from tensormill.core.manifest import MANIFEST
from tensormill.plan.fingerprints import data_fingerprint
from tensormill.plan.host import Host
from tensormill.plan.sources import SourcePlan
from tensormill.plan.stage import StagePlan, blaming
from tensormill.plan.step import Step
from tensormill.sources.location import Location
from tensormill.weights.locate import CheckpointSource, part_to_stage, sources_of
from tensormill.weights.requests import TENSORS_TABLE, ConvertRequest

WEIGHTS = "results/weights/{conversion}"
# The search for a checkpoint never looks in these.
_OUR_FOLDERS = (
    "work/sources",
    "results/images",
    "results/texts",
    "results/audio",
    "results/weights",
)


class WeightsPlan(StagePlan):
    """A local checkpoint is not staged: a prefix is no file, and an index needs its neighbours."""

    target = "weights"
    section = "weights"

    def __init__(self, host: Host, config: Config, sources: SourcePlan) -> None:
        super().__init__(host, config)
        self._sources = sources
        self._staged: dict[str, dict[str, Location]] = {}  # by conversion, then `source` or `like`
        for name, entry in config.weights.items():
            self._staged[name] = {}
            self._stage(name, "source", entry.source.plain())
            if entry.like:
                self._stage(name, "like", entry.like.plain())
        self.step = cache(self._converting)  # it searches the user's folder

    def results(self) -> list[str]:
        return [f"{WEIGHTS}/{MANIFEST}".format(conversion=name) for name in self._config.weights]

    def _stage(self, conversion: str, key: str, location: Location) -> None:
        with blaming(f"weights.{conversion}.{key}"):
            part = part_to_stage(location)
            if part:
                self._sources.add(f"weights.{conversion}.{key}", part)
                self._staged[conversion][key] = part

    def _converting(self, conversion: str) -> Step:
        entry = self._entry(self._config.weights, conversion)
        output = f"{WEIGHTS}/{MANIFEST}".format(conversion=conversion)
        staging = {
            key: self._sources.staged_step(location)
            for key, location in self._staged[conversion].items()
        }
        request = ConvertRequest(
            options=entry.options(),
            out=self._folder(output),
            staged_source=staging["source"].folder if "source" in staging else None,
            staged_like=staging["like"].folder if "like" in staging else None,
            avoid=[self._host.path(folder) for folder in _OUR_FOLDERS],
            max_entries=self._config.limits.entries,
        )
        made_by_rules = []  # they may not exist yet, and Snakemake watches them
        local = []
        for source in sources_of(request):
            if source is None or source.staged:
                continue
            if self._sources.is_made_by_rule(source.path):
                made_by_rules.append(source.path)
            else:
                local.append(source)
        data = self._host.settled(
            str(self._host.path(output)),
            lambda: value_digest([self._fingerprint(conversion, source) for source in local]),
        )
        return self._job(
            request,
            script="weights/convert_weights.py",
            env="tensorflow" if entry.reader == "tensorflow" else "weights",
            output=output,
            reads=list(staging.values()),
            data=[data],
            users_files=made_by_rules,
            other_outputs=[TENSORS_TABLE],
        )

    def _fingerprint(self, conversion: str, source: CheckpointSource) -> str:
        """Of the checkpoint that the location leads to now, and of nothing else in its folder."""
        key = "like" if source.is_target else "source"
        with blaming(f"weights.{conversion}.{key}"):
            files = [file for file in source.checkpoint().files if file.is_file()]
            for file in files:
                self._sources.outputs.require_outside(file)
        return value_digest({str(file): data_fingerprint(file, 1) for file in files})
