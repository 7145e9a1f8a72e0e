"""The runner `python`: a user's function, for a vendor whose interface is a Python library."""

import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Annotated

from pydantic import AfterValidator

from tensormill.core.digests import file_digest, value_digest
from tensormill.core.errors import UserError
from tensormill.core.phrases import examples
from tensormill.core.user_code import split_address
from tensormill.fields import FUNCTION_PATTERN, Count
from tensormill.scoring.lazy import Array, Export
from tensormill.scoring.outputs import OutputsRecord
from tensormill.scoring.runners.base import TEXT, ChosenOutputs, ModelNeeds, RunnerInputs
from tensormill.scoring.runners.predict import Batch, LoadedModel, ModelRunner, output_names
from tensormill.scoring.runners.program import ProgramRunner, record_dependencies, with_model
from tensormill.sources.location import require_existing

if TYPE_CHECKING:
    from tensormill.scoring.runners.python_process import FunctionProcess


def _address(value: str) -> str:
    if not re.fullmatch(FUNCTION_PATTERN, value):
        raise ValueError('expected FILE:FUNCTION, such as "device.py:load"')
    return value


class PythonRunner(ProgramRunner):
    name = "python"

    class Options(ProgramRunner.Options):
        python: Annotated[str, AfterValidator(_address)]
        """FILE:FUNCTION. Given the model's path, it returns a function from inputs to outputs."""
        batch: Count | None = None
        """Samples at a time, by default 1. The last batch is filled up."""
        output: ChosenOutputs = ()

    options: Options

    def relevant_needs(self, needs: ModelNeeds) -> ModelNeeds:
        return ModelNeeds(generators=needs.generators, condenses_logits=needs.condenses_logits)

    def require_code(self) -> None:
        require_existing(split_address(self.options.python)[0])

    def write_outputs(self, inputs: RunnerInputs, out: Path) -> OutputsRecord:
        from tensormill.scoring.runners.python_process import loaded_function

        address = self.options.python
        program = self.prepare_run(inputs)
        prefix = self.env_prefix(inputs)
        python = str(prefix / "bin/python") if prefix else sys.executable
        digests = {file: file_digest(file) for file in self.model_files(inputs)}
        batch = self.options.batch or 1
        model, takes_texts = self.model_path(inputs), bool(inputs.needs.generators)
        with loaded_function(address, python, model, program, takes_texts) as function:
            feeder = _Feeder(function, inputs.export, batch, self.options.output)
            record = feeder.write_outputs(inputs, out)

        changed = [str(file) for file, digest in digests.items() if file_digest(file) != digest]
        if changed:
            raise UserError(
                f"{program.name}: {examples(changed)} changed while {address} ran, so its results "
                "are not scored. Run again, and have it leave the model as it is."
            )
        read = function.dependencies
        read.require_unchanged(address)
        # The plan could not check these, since it has other values. They count by their keys.
        for name in read.variables.keys() & program.own_variables:
            del read.variables[name]
        record_dependencies(inputs, read)

        seconds = fmean(function.seconds[1:] or function.seconds)  # the first call warms up
        record = replace(
            record,
            sha256=value_digest([*digests.values(), file_digest(split_address(address)[0])]),
            names=feeder.names,
            head=TEXT if function.gives_texts else None,
            latency_ms=1000 * seconds,
            throughput=batch / seconds if seconds else None,
        )
        return with_model(record, digests)


class _Feeder(ModelRunner):
    """Gives the function its batches, as the other runners give them to a model."""

    def __init__(
        self, function: "FunctionProcess", export: Export, batch: int, wanted: Sequence[str]
    ) -> None:
        super().__init__(self.Options())
        self._function = function
        self._export = export
        self._batch = batch
        self._wanted = wanted
        self._all_names: list[str] = []
        self.names: list[str] = []  # of the outputs that are kept. The first call tells

    def load(self, inputs: RunnerInputs) -> LoadedModel:
        record = OutputsRecord(origin=self._function.address, sha256="", names=[])
        return LoadedModel(record, self._run, fixed_batch=self._batch)

    def _run(self, batch: Batch) -> list[Array]:
        address = self._function.address
        number = len(self._function.seconds)
        sample = self._export.samples[number].source if self._batch == 1 else f"batch {number + 1}"
        outputs = self._function.call(batch, sample)
        if not self._all_names:
            self._all_names = list(outputs)
            self.names = output_names(address, self._all_names, self._wanted)
        if outputs.keys() != set(self._all_names):
            raise UserError(
                f"{address} gave the outputs {examples(list(outputs), 9)} on {sample}, and "
                f"{examples(self._all_names, 9)} before. It must give the same ones each time."
            )
        return [outputs[name] for name in self.names]
