"""The `train` section."""

import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tensormill.fields import (
    AnyLocation,
    ByteCount,
    Count,
    Destination,
    LongLocation,
    Section,
    TypedPath,
)
from tensormill.sources.location import Location, is_remote, local_path
from tensormill.sources.sniff import is_archive_name
from tensormill.training import placeholders
from tensormill.training.placeholders import CODE, DATA, OUT

_SCRIPTS = (".py", ".sh")


def _text(value: Any) -> Any:
    """YAML reads a {data} without quotes as a mapping, which can mean nothing else here."""
    if isinstance(value, dict) and list(value.values()) == [None]:
        return f"{{{next(iter(value))}}}"
    if isinstance(value, str) and "\0" in value:
        raise ValueError("has a NUL character, which no program can be given. Remove it")
    return str(value).lower() if isinstance(value, bool) else value


def _arguments(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    try:
        words = shlex.split(value)
    except ValueError:
        words = value.split()
    if any(re.search(r"[|&;<>$*\n]", word) for word in words) or "\n" in value.strip():
        words = ["bash", "-c", value.strip()]
    listed = ", ".join(word if re.fullmatch(r"[\w./-]+", word) else repr(word) for word in words)
    raise ValueError(f"expected a list, since no shell reads it. Did you mean [{listed}]?")


def _variable(name: str) -> str:
    if not re.fullmatch(placeholders.NAME, name):
        raise ValueError("use A-Z a-z 0-9 _ for this name, and do not start with a digit")
    return name


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _enough_memory(size: int) -> int:
    if size < 10**8:
        raise ValueError(f"{size:,} bytes is too little. Give a unit, as in 16 GB")
    return size


_Text = Annotated[str, BeforeValidator(_text)]
_Path = Annotated[TypedPath, BeforeValidator(_text)]
_Variable = Annotated[str, AfterValidator(_variable)]
_Paths = Annotated[list[_Path], BeforeValidator(_listed, json_schema_input_type=str | list[str])]
_Value = Annotated[
    _Text,
    BeforeValidator(
        lambda value: "" if value is None else value, json_schema_input_type=str | float | bool
    ),
]


Variables = Annotated[
    list[_Variable], BeforeValidator(_listed, json_schema_input_type=str | list[str])
]


class Resources(Section):
    """What the command asks a cluster for. Changing these starts no new run."""

    threads: Count | None = None
    """By default 4 on a cluster, and all of --cores elsewhere."""
    memory: Annotated[ByteCount, AfterValidator(_enough_memory)] = 8 * 10**9
    """A size such as 64 GB."""
    hours: Annotated[float, Field(gt=0, le=10_000)] = 24
    """The job's time limit."""
    gpus: Annotated[int, Field(ge=0)] = 0
    """On one node."""


class Train(Section):
    """A training command."""

    command: Annotated[
        list[_Text],
        Field(min_length=1),
        BeforeValidator(_arguments, json_schema_input_type=list[str | float | bool]),
    ]
    """The program and its arguments, in which {data}, {out}, {code} and `inputs` are filled in."""
    data: AnyLocation | None = None
    """Becomes {data}: a location, or a path under results/."""
    code: Annotated[
        list[AnyLocation],
        BeforeValidator(_listed, json_schema_input_type=AnyLocation | list[AnyLocation]),
    ] = []
    """Editing any of these starts a new run. The first becomes {code}."""
    inputs: dict[_Variable, TypedPath] = {}
    """Results, or parts of them, each under the name of its placeholder."""
    after: _Paths = []
    """Results that must be complete first, such as the preflight results/ocr/NAME."""
    conda: TypedPath | None = None
    """The command's env: a name, a folder, or a .yaml file to build it from."""
    env: dict[_Variable, _Value] = {}
    """Environment variables, beside those that Snakemake was started with."""
    secrets: Variables = []
    """Names of more variables whose values are masked in logs. Changing them starts no new run."""
    allow_secrets: Variables = []
    """Names of masked variables whose values may be in the files that are published."""
    cwd: _Path = "."
    """Where the command starts, such as {code}."""
    collect: _Paths = []
    """Folders or files that the command writes outside {out}, to be copied into the run."""
    resources: Resources = Resources()
    publish: Destination | None = None
    """A bucket's prefix or a folder, in which each published run gets a folder."""

    @model_validator(mode="after")
    def _can_be_filled(self) -> Self:
        taken = self.inputs.keys() & {DATA, OUT, CODE}
        if taken:
            raise ValueError(f"inputs cannot be called {min(taken)}. Choose another name")
        known = list(self.inputs)
        if self.data:
            known.append(DATA)
        if self.code:
            known.append(CODE)
        for mistake in placeholders.mistakes([*self.command, *self.env.values()], [*known, OUT]):
            raise ValueError(mistake)
        if any(f"{{{OUT}}}" in path for path in (self.cwd, *self.collect)):
            raise ValueError("{out} is new for each run, so `cwd` and `collect` cannot use it")
        for mistake in placeholders.mistakes([self.cwd, *self.collect], known):
            raise ValueError(mistake)
        names = [PurePosixPath(path.replace("\\", "/")).name for path in self.collect]
        if len(set(names) - {"", ".."}) < len(names):
            raise ValueError("each path of `collect` must end in a name, and in one of its own")
        return self

    def locations(self) -> Iterator[tuple[str, Location]]:
        """Those that are staged. Local code is used where it is, and a result is made by a rule."""
        if self.data and not self.data_is_result():
            yield DATA, self.data.plain()
        for location in self.code:
            if needs_staging(location):
                yield CODE, location.plain()

    def data_is_result(self) -> bool:
        if self.data is None or needs_staging(self.data):
            return False
        return local_path(self.data.url).is_relative_to("results")

    def scripts(self) -> list[Path]:
        """Those that the command names, which are code without being listed as such."""
        paths = [local_path(self.cwd) / word for word in self.command if word.endswith(_SCRIPTS)]
        return [path for path in paths if os.path.isfile(path)]


def needs_staging(location: LongLocation) -> bool:
    return is_remote(location.url) or is_archive_name(location.url) or bool(location.sha256)
