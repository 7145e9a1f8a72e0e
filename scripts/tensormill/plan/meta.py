"""The steps from staged datasets and task databases to a MetaD2A data folder."""

import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tensormill.config.meta import FeatureSet, MetaDataset
from tensormill.config.model import Config
from tensormill.core.errors import UserError
from tensormill.core.manifest import MANIFEST, RECEIPT
from tensormill.meta.names import TASK_SETS
from tensormill.plan.host import Host
from tensormill.plan.resources import millions
from tensormill.plan.sources import SourcePlan
from tensormill.plan.stage import StagePlan
from tensormill.plan.step import Step
from tensormill.sources.location import Location

NETWORK = f"work/meta/{{name}}/network/{RECEIPT}"
SET_LISTING = f"work/meta/{{name}}/sets/{{set_name}}/listing/{RECEIPT}"
SET_SHARD = f"work/meta/{{name}}/sets/{{set_name}}/shard-{{shard}}-of-{{shards}}/{RECEIPT}"
PACKED = f"work/meta/{{name}}/sets/{{set_name}}/packed/{RECEIPT}"
ADOPTED = f"work/meta/{{name}}/sets/{{set_name}}/adopted/{RECEIPT}"
SPLITS = f"work/meta/{{name}}/splits/{{role}}/{RECEIPT}"
META_MANIFEST = f"results/meta/{{name}}/{MANIFEST}"


class MetaPlan(StagePlan):
    target, section = "meta", "meta"
    work_folders = (NETWORK, SET_LISTING, SET_SHARD, PACKED, ADOPTED, SPLITS)

    def __init__(self, host: Host, config: Config, sources: SourcePlan) -> None:
        super().__init__(host, config)
        self._sources = sources

    def results(self) -> list[str]:
        return [META_MANIFEST.format(name=name) for name in self._config.meta]

    def staged_set(self, name: str, set_name: str, **_: str) -> list[str]:
        return self._staged([one.plain() for one in self._set(name, set_name).source])

    def staged_class_map(self, name: str, set_name: str) -> list[str]:
        return self._staged(self._class_map(name, set_name))

    def staged_weights(self, name: str) -> list[str]:
        return self._staged(self._weights(name))

    def staged_database(self, name: str, role: str) -> list[str]:
        return self._staged(self._database(name, role))

    def task_classes(self, name: str, **_: str) -> list[str]:
        """The step that knows which classes exist before any feature is computed, if any does."""
        return [path for path, _ in self._task_classes(name)]

    def shards(self, name: str, set_name: str) -> list[str]:
        count = self._meta(name).shards
        return [
            SET_SHARD.format(name=name, set_name=set_name, shard=shard, shards=count)
            for shard in range(1, count + 1)
        ]

    def pieces(self, name: str) -> list[str]:
        return [path for path, _ in self._pieces(name)]

    def output_folders(self) -> list[str]:
        steps = (
            f"work/meta/{name}/{one}"
            for name in self._config.meta
            for one in ("network", "sets", "splits")
        )
        return [*super().output_folders(), *steps]

    def shard_mem_mb(self, wildcards: Any, _: Any) -> float:
        meta = self._meta(wildcards.name)
        return 1500 + 0.4 * meta.batch_size * (meta.size / 32) ** 2

    def shard_runtime(self, wildcards: Any, inputs: Any) -> float:
        """Decoding photos, and a network whose work grows with their area."""
        each = 200 + 40 * (self._meta(wildcards.name).size / 32) ** 2
        return 15 + each * millions(inputs["listing"]) / int(wildcards.shards)

    def gpus(self, name: str, **_: str) -> int:
        return int(self._device(name) == "cuda")

    def network(self, name: str) -> Step:
        meta = self._meta(name)
        settings = {"timm": meta.model.timm, "size": meta.size}
        output, env = NETWORK.format(name=name), self._torch_env(name)
        return self._reading(self._weights(name), "meta/fetch_network.py", env, output, settings)

    def listing(self, name: str, set_name: str) -> Step:
        one = self._set(name, set_name)
        locations = [*(source.plain() for source in one.source), *self._class_map(name, set_name)]
        settings = one.model_dump(include={"format", "part", "level", "class_order"})
        output = SET_LISTING.format(name=name, set_name=set_name)
        return self._reading(
            locations, "meta/read_raw_set.py", "meta", output, settings | {"name": set_name}
        )

    def shard(self, name: str, set_name: str, shard: str = "1", shards: str = "1") -> Step:
        meta, one = self._meta(name), self._set(name, set_name)
        settings = {
            **one.model_dump(include={"mean", "std"}),
            "insides": [source.inside for source in one.source],
            "batch_size": meta.batch_size,
            "device": self._device(name),
            "max_pixels": self._config.limits.image_pixels,
        }
        output = SET_SHARD.format(name=name, set_name=set_name, shard=shard, shards=shards)
        before = self.listing(name, set_name), self.network(name)
        return replace(
            self._step(
                "meta/extract_features.py", self._torch_env(name), output, settings, *before
            ),
            job_args={"name": f"{name}/{set_name}", "shard": int(shard), "shards": int(shards)},
        )

    def packed(self, name: str, set_name: str) -> Step:
        settings = {"name": set_name, "skip": self._set(name, set_name).on_error == "skip"}
        output = PACKED.format(name=name, set_name=set_name)
        return self._step(
            "meta/pack_features.py", "meta", output, settings, self.shard(name, set_name)
        )

    def adopted(self, name: str, set_name: str) -> Step:
        locations = [one.plain() for one in self._set(name, set_name).source]
        output = ADOPTED.format(name=name, set_name=set_name)
        return self._reading(
            locations, "meta/adopt_features.py", "meta", output, {"name": set_name}
        )

    def splits(self, name: str, role: str) -> Step:
        meta, locations = self._meta(name), self._database(name, role)
        shares = meta.split.model_dump() if meta.split else None
        settings = {"role": role, "split": shares, "beside": list(meta.beside(role))}
        output, before = (
            SPLITS.format(name=name, role=role),
            dict(self._task_classes(name)).values(),
        )
        return self._reading(locations, "meta/split_tasks.py", "meta", output, settings, *before)

    def result(self, name: str) -> Step:
        settings = {"entry": self._meta(name).model_dump(exclude={"shards"})}
        before = dict(self._pieces(name)).values()
        return self._step(
            "meta/assemble_meta.py", "meta", META_MANIFEST.format(name=name), settings, *before
        )

    def _reading(
        self,
        locations: Sequence[Location],
        script: str,
        env: str,
        output: str,
        settings: dict[str, Any],
        *before: Step,
    ) -> Step:
        """A step that looks for its files in staged locations."""
        insides = [one.inside for one in locations]
        settings = settings | {"insides": insides, "max_entries": self._config.limits.entries}
        staging = map(self._sources.step_of, locations)
        return self._step(script, env, output, settings, *staging, *before)

    def _pieces(self, name: str) -> list[tuple[str, Step]]:
        meta, pieces = self._meta(name), []
        for set_name, one in meta.features.items():
            path, step = (ADOPTED, self.adopted) if one.is_ready_made else (PACKED, self.packed)
            pieces.append((path.format(name=name, set_name=set_name), step(name, set_name)))
        roles = meta.databases()
        return pieces + [(SPLITS.format(name=name, role=r), self.splits(name, r)) for r in roles]

    def _task_classes(self, name: str) -> list[tuple[str, Step]]:
        for set_name in TASK_SETS:
            if one := self._meta(name).features.get(set_name):
                path, step = (
                    (ADOPTED, self.adopted) if one.is_ready_made else (SET_LISTING, self.listing)
                )
                return [(path.format(name=name, set_name=set_name), step(name, set_name))]
        return []

    def _staged(self, locations: Sequence[Location]) -> list[str]:
        return [self._sources.staged(one) for one in locations]

    def _meta(self, name: str) -> MetaDataset:
        return self._entry(self._config.meta, name)

    def _set(self, name: str, set_name: str) -> FeatureSet:
        if set_name not in self._meta(name).features:
            raise UserError(f"meta.{name}.features has no {set_name}. Add it there.")
        return self._meta(name).features[set_name]

    def _class_map(self, name: str, set_name: str) -> list[Location]:
        return [one.plain()] if (one := self._set(name, set_name).class_map) else []

    def _weights(self, name: str) -> list[Location]:
        return [one.plain()] if (one := self._meta(name).model.weights) else []

    def _database(self, name: str, role: str) -> list[Location]:
        """The database, then the files that go with it."""
        meta = self._meta(name)
        if role not in meta.databases():
            raise UserError(f"meta.{name} has no `{role}`. Add it there.")
        return [meta.databases()[role], *meta.beside(role).values()]

    def _device(self, name: str) -> str:
        device = self._meta(name).device
        return device if device != "auto" else "cuda" if self._has_gpu() else "cpu"

    def _has_gpu(self) -> bool:
        return self._host.settled("is there a GPU", _has_gpu)

    def _torch_env(self, name: str) -> str:
        return "meta-cuda" if self._device(name) == "cuda" else "torch"


def _has_gpu() -> bool:
    if not (program := shutil.which("nvidia-smi")):
        return False
    return subprocess.run([program, "-L"], capture_output=True, check=False).stdout.startswith(
        b"GPU"
    )
