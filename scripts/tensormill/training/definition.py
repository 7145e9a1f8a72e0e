"""One training as it stands now, and how it differs from an earlier run."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from tensormill.core.digests import value_digest
from tensormill.core.errors import UserError
from tensormill.core.phrases import examples
from tensormill.sources.limits import SourceLimits
from tensormill.sources.location import local_path
from tensormill.training import placeholders
from tensormill.training.code import code_digests, edits
from tensormill.training.dataset import Dataset
from tensormill.training.given import Given, Located
from tensormill.training.masking import Masker, is_masked_form, secret_values
from tensormill.training.runs import Run

ENV_CARRIER = "TENSORMILL_ENV_OF_"  # starts the name of a variable that holds a training's `env`


@dataclass(frozen=True, kw_only=True)
class Training:
    name: str
    command: list[str]
    cwd: str = "."
    env: Mapping[str, str] = field(default_factory=dict)
    secrets: list[str] = field(default_factory=list)  # more variables to mask
    conda: Mapping[str, str] | None = None  # which env the caller has activated
    collect: list[str] = field(default_factory=list)
    data: Given | None = None
    code: Mapping[str, Given] = field(default_factory=dict)  # the first is {code}
    inputs: Mapping[str, Given] = field(default_factory=dict)
    not_code: list[str] = field(default_factory=list)  # even inside a folder of code
    max_entries: int = SourceLimits.entries

    @classmethod
    def from_record(cls, record: Mapping[str, Any], env: Mapping[str, str]) -> "Training":
        """The reverse of `dataclasses.asdict`. The values of `env` travel apart from the rest."""
        given: dict[str, Any] = {
            key: {name: Given(**one) for name, one in record[key].items()}
            for key in ("code", "inputs")
        }
        data = record["data"] and Given(**record["data"])
        return cls(**{**record, **given, "data": data, "env": env})

    @cached_property
    def dataset(self) -> Dataset | None:
        return Dataset(self.data.find(), self.max_entries) if self.data else None

    @cached_property
    def code_at_start(self) -> dict[str, str]:
        return self.code_now()

    def code_now(self) -> dict[str, str]:
        roots = {label: one.find().path for label, one in self.code.items()}
        return code_digests(roots, [*map(Path, self.not_code), *self.collected_in_code()])

    def paths(self) -> dict[str, Path]:
        """The value of every placeholder but {out}."""
        found = {name: one.path for name, one in self._found_inputs.items()}
        if self.dataset:
            found[placeholders.DATA] = self.dataset.path
        if self.code:
            found[placeholders.CODE] = next(iter(self.code.values())).find().path
        return {name: path.absolute() for name, path in found.items()}

    def working_folder(self) -> Path:
        return _filled_path(self.cwd, self.paths())

    def collected_paths(self) -> list[Path]:
        return self._collected(self.paths())

    def collected_in_code(self) -> list[Path]:
        """As far as they matter to code that is used in place, and so before anything is staged."""
        first = next(iter(self.code.values()), None)
        in_place = first is not None and first.kind == "path"
        return self._collected({placeholders.CODE: first.find().path} if first and in_place else {})

    def require_ready(self) -> None:
        if not (cwd := self.working_folder()).is_dir():
            raise UserError(f"{self.name}: cwd is {cwd}, which is no folder. Correct it.")
        # Snakemake goes on in whatever env it has when conda cannot activate this one.
        if (name := (self.conda or {}).get("name")) and not _is_active(name):
            raise UserError(
                f"{self.name}: conda could not activate '{name}'. Check `conda env list`, "
                "or give the env's folder as `conda`."
            )

    def settings(self) -> dict[str, Any]:
        """As a run records them. The values of `env` may be secret, so one digest is kept."""
        variables = {**os.environ, **self.env}
        mask = Masker(secret_values(variables, self.secrets)).text
        return {
            "command": list(map(mask, self.command)),
            **{key: getattr(self, key) for key in ("cwd", "conda", "collect")},
            "env": {"names": sorted(self.env), "sha256": value_digest(self.env)},
            "secrets": [name for name in self.secrets if name in variables],
        }

    def input_digests(self) -> dict[str, Any]:
        data = self.dataset and self.dataset.record()
        return {"data": data, "code": self.code_at_start, "results": self._result_digests()}

    def differences(self, run: Run) -> Iterator[str]:
        """The cheapest comparisons come first."""
        if not self._has_command_of(run):
            yield "`command`"
        settings = self.settings()
        compared = ("cwd", "conda", "collect", "env")
        yield from (f"`{key}`" for key in compared if settings[key] != run.settings.get(key))
        now, then = self._result_digests(), run.inputs["results"]
        yield from (f"the input {name}" for name in now | then if now.get(name) != then.get(name))
        if edited := edits(self.code_at_start, run.inputs["code"], run.written_among_code):
            yield f"the code ({examples(edited)})"
        data = run.inputs["data"]
        if not (self.dataset.is_same_as(data) if self.dataset and data else self.dataset is data):
            yield "the data"

    def _has_command_of(self, run: Run) -> bool:
        """What was masked then need not be what is masked now."""
        secrets = secret_values({**os.environ, **self.env}, run.settings.get("secrets", ()))
        recorded = run.settings.get("command", ())
        return len(recorded) == len(self.command) and all(
            is_masked_form(*words, secrets) for words in zip(recorded, self.command, strict=True)
        )

    @cached_property
    def _found_inputs(self) -> dict[str, Located]:
        return {name: one.find() for name, one in self.inputs.items()}

    def _result_digests(self) -> dict[str, str | None]:
        return {name: one.sha256 for name, one in self._found_inputs.items()}

    def _collected(self, values: Mapping[str, Path]) -> list[Path]:
        return [_filled_path(self.cwd, values) / _filled_path(one, values) for one in self.collect]


def labelled_code(declared: Sequence[Given], scripts: Sequence[Path]) -> dict[str, Given]:
    """Labels start the names of files in a run's record. A staged folder's own is arbitrary."""
    code = {}
    for place, one in enumerate((*declared, *(Given("path", str(path)) for path in scripts))):
        code[str(one.find().path) if one.kind == "path" else f"code[{place}]"] = one
    return code


def take_carried_env(carrier: str) -> dict[str, str]:
    """This training's `env`. No command is to see another's, so all carriers are removed."""
    carried = {name: os.environ.pop(name) for name in [*os.environ] if name.startswith(ENV_CARRIER)}
    return dict(json.loads(carried[carrier]))


def _is_active(name: str) -> bool:
    prefix = os.path.realpath(os.environ.get("CONDA_PREFIX") or os.devnull)
    return (
        prefix == os.path.realpath(local_path(name)) or os.environ.get("CONDA_DEFAULT_ENV") == name
    )


def _filled_path(text: str, values: Mapping[str, Path]) -> Path:
    return local_path(placeholders.fill(text, {name: values[name].absolute() for name in values}))
