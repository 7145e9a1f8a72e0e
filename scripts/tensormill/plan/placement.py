"""Which device a model's jobs are planned for, and how many of them share its run."""

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from tensormill.core.gpu import Choice, Device, has_gpu
from tensormill.plan.exports import ExportPlan
from tensormill.plan.host import Host
from tensormill.plan.resources import millions_exported
from tensormill.plan.step import Step
from tensormill.scoring.placement import Placement

if TYPE_CHECKING:
    from tensormill.scoring.runners.predict import ShardedRunner

_MAX_SHARDS = 32  # unless the config asks for more
# Some minutes of work on four cores, beside which a job's start is little.
_SAMPLES_A_SHARD = 10_000
_HEAVY_SAMPLES_A_SHARD = 500
_SPEED_OF_A_GPU = 10  # an estimate, in jobs on the CPU


def planned_device(host: Host, choice: Choice) -> Device:
    """`auto` goes by the machine that submits the jobs."""
    if choice != "auto":
        return choice
    return "cuda" if host.settled("is there a GPU", has_gpu) else "cpu"


class Placer:
    def __init__(self, host: Host, exports: ExportPlan) -> None:
        self._host = host
        self._exports = exports

    def placement(
        self,
        outputs: Step,
        runner: "ShardedRunner",
        *,
        threads: int,
        is_heavy: bool,
        export: tuple[str, str, str],
    ) -> Placement:
        def choose() -> Placement:
            earlier = self._of_current(outputs)
            if earlier:
                return earlier
            device = self._device(runner)
            shards = runner.options.shards or self._shards(device, threads, is_heavy, export)
            return Placement(device, shards if shards > 1 else 0)

        question = f"placement of {outputs.output}"
        return Placement(**self._host.settled(question, lambda: vars(choose())))

    def _of_current(self, outputs: Step) -> Placement | None:
        """Current outputs keep their env, or else Snakemake would make them again."""
        if not outputs.output.exists() or outputs.is_stale:
            return None
        if self._host.is_forced(outputs.output, "get_outputs", "get_outputs_shard"):
            return None
        with suppress(OSError, ValueError, TypeError):
            earlier = Placement.read(outputs.folder)
            # Shards that are not listed cannot be rerun for the sake of new labels.
            return earlier if self._host.reruns_for_other_inputs() else replace(earlier, shards=0)
        return None

    def _device(self, runner: "ShardedRunner") -> Device:
        from tensormill.scoring.runners.predict import GpuRunner  # slow to import

        if not isinstance(runner, GpuRunner):
            return "cpu"
        choice: Choice = runner.options.device
        if choice == "auto" and not runner.has_gpu_env_here():
            return "cpu"
        if self._host.starts_jobs() and not self._host.is_on_cluster() and choice == "cuda":
            choice = "auto"  # the job refuses if there is no GPU, and needs no CUDA env for that
        return planned_device(self._host, choice)

    def _shards(
        self, device: Device, threads: int, is_heavy: bool, export: tuple[str, str, str]
    ) -> int:
        """No more than can run at once, since one job keeps its finished part too."""
        if self._host.is_on_cluster():
            at_once = _MAX_SHARDS
        else:
            at_once = 1 if device == "cuda" else self._host.local_cores() // threads
        if at_once <= 1:
            return 1
        samples_a_shard = _HEAVY_SAMPLES_A_SHARD if is_heavy else _SAMPLES_A_SHARD
        if device == "cuda":
            samples_a_shard *= _SPEED_OF_A_GPU
        enough = at_once * samples_a_shard
        return min(self._samples(*export, enough), enough) // samples_a_shard

    def _samples(self, kind: str, dataset: str, recipe: str, enough: int) -> int:
        """Roughly. Before the export is made, the sizes of its source's files have to serve."""
        export = self._exports.result(kind, dataset, recipe)
        if export.output.exists() and not export.is_stale:
            return round(1e6 * millions_exported(str(export.output)))
        return self._exports.size(kind, dataset).samples(enough)
