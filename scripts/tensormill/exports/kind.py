"""What a kind of sample gives the engine. `describe.Describer` is the one part that is optional."""

import fnmatch
import platform
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from tensormill.core.digests import value_digest
from tensormill.core.errors import UnusableSampleError
from tensormill.core.user_code import Dependencies
from tensormill.exports.requests import PlannedRecipe
from tensormill.sources.staged import FILES
from tensormill.sources.tree import SourceTree

INPUT_NAME = re.compile(r"\w[\w.:-]*")  # an input's name is also that of its folder


@dataclass(frozen=True)
class SampleKind:
    name: str  # of its section in the config, and its folder in results/
    noun: str  # one sample, in messages
    formats: str  # for the message that a source holds no sample
    # Why a file is no sample, or None if it is one.
    why_ignored: Callable[[SourceTree, str], str | None]

    def matching(self, pattern: str | None) -> "SampleKind":
        """With a pattern, the samples are the files whose names or paths end as it says."""
        if pattern is None:
            return self
        plain = pattern.replace("\\", "/").removeprefix("./").replace("**/", "")
        expression = re.compile(f"(?i)(?:.*/)?{fnmatch.translate(plain)}")

        def why_ignored(tree: SourceTree, name: str) -> str | None:
            return None if expression.fullmatch(name) else "does not match `pattern`"

        return SampleKind(self.name, "sample", pattern, why_ignored)


@dataclass(frozen=True)
class Target:
    """One recipe, and the result that it is exported to."""

    name: str
    result: Path
    steps: Any  # the recipe as JSON, for the converter and the manifest
    versions: Mapping[str, str]  # of the libraries that make the bytes
    program: str = ""  # a digest of all else that decides them, such as our own code
    max_pixels: int = 0  # for images
    sample_bytes: int = 0  # on the disk, where every sample takes the same
    tensor_summary: str = ""  # for messages, such as "float32 3x224x224 RGB", if known beforehand
    path: str = ""  # of what the converter needs on this machine: a model's files, or a Python

    @classmethod
    def provided(cls, recipe: PlannedRecipe, resolved: Mapping[str, Any]) -> "Target":
        """For a recipe whose provider's own code makes the tensors."""
        from importlib.metadata import version  # slow to import, and no shard needs it

        steps = resolved["steps"]
        options = recipe.spec["options"]
        if "seed" in options:
            steps = {"python": steps["python"] | {"seed": options["seed"]}}
        path = resolved.get("path") or ""
        if not path and recipe.resolved and (recipe.resolved / FILES).exists():
            path = str(recipe.resolved / FILES)
        versions = {"python": platform.python_version(), "numpy": version("numpy")}
        return cls(
            name=recipe.name,
            result=recipe.result,
            steps=steps,
            versions=versions | resolved["versions"],
            program=recipe.program,
            max_pixels=recipe.max_pixels,
            path=path,
        )

    @property
    def method(self) -> str:
        """Tensors that were made by another method are never reused."""
        machine = platform.machine()  # the same OpenCV rounds differently on Arm
        decisive = [self.steps, self.versions, self.program, self.max_pixels, machine]
        return value_digest(decisive)[:16]

    @property
    def function(self) -> str | None:
        """FILE:FUNCTION, if the recipe is a user's function."""
        if isinstance(self.steps, Mapping) and "python" in self.steps:
            return str(self.steps["python"]["function"])
        return None


@dataclass(frozen=True)
class Converted:
    tensors: Mapping[str, Any]  # NumPy arrays, by the names of the model's inputs
    details: Mapping[str, Any] = field(default_factory=dict)  # JSON, for the kind's Describer
    notes: Sequence[str] = ()  # what did not reach the tensors as it was


class KilledSampleError(UnusableSampleError):
    """Its process was killed from outside, so the sample itself may be sound."""


class Converter(ABC):
    """From a sample to named tensors. Each method may raise an UnusableSampleError.

    Several samples may be under way at once, so none may share its memory with another.
    """

    decodes_lazily = False  # whether what `decode` gives takes hardly more memory than its bytes

    def read(self, file: BinaryIO) -> bytes:
        return file.read()

    def decode(self, source: str, data: bytes, targets: Sequence[str]) -> Any:
        """The work that these targets share. Its result is the `sample` of `convert`."""
        return data

    @abstractmethod
    def convert(self, sample: Any, target: str) -> Converted | list[Converted]:
        """A list holds the sample's windows, each of which gets files and a row of its own."""

    def dependencies(self, target: str) -> Dependencies:
        """What it has read so far for that target, beside the samples."""
        return Dependencies()


MakeTarget = Callable[[PlannedRecipe], Target]
# Called only when there is something to convert, as it may load large libraries.
MakeConverter = Callable[[SourceTree, Sequence[Target]], Converter]
