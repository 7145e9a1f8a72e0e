"""Providers know a model's recipe, and are asked for it in an env of their own.

A `spec` names its provider by a key, which holds the request: `{"timm": {...}, "changes": [...]}`.
timm answers with steps. The others have code of their own, which then makes each sample's tensors.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Protocol

from tensormill.core.records import read_json
from tensormill.recipes.huggingface_provider import HuggingFace
from tensormill.recipes.python_provider import PythonFunction
from tensormill.recipes.steps import Recipe
from tensormill.recipes.timm_provider import Timm

ANSWER = "answer.json"  # in the folder of the job that asks
Json = Mapping[str, Any]


class Provider(Protocol):
    """The plan uses these too, so a framework is imported inside the method that needs it."""

    name: str

    def env(self, spec: Json) -> str | Path:
        """Where to ask: the stem of one of our env files, or a user's file."""

    def packages(self, spec: Json) -> dict[str, str]:
        """Module -> pip package, for asking with no env."""

    def request(self, spec: Json) -> dict[str, Any]:
        """What to ask, as JSON."""

    def watched(self, request: Json) -> list[Path]:
        """The user's files on which the answer depends."""

    def ask(self, request: Json, out: Path) -> dict[str, Any]:
        """The answer, as JSON. Files that go with it are put in `out`."""

    def model(self, spec: Json) -> str:
        """What a manifest calls it."""


class StepProvider(Provider, Protocol):
    def versions(self, answer: Json) -> dict[str, str]: ...

    def recipe(self, spec: Json, answer: Json | None) -> tuple[Recipe, list[dict[str, Any]]]:
        """The steps, and the changes still to be made to them. With no answer, typical steps."""

    def has_transform(self, spec: Json) -> bool:
        """Whether the framework's own transform can follow the spec's changes."""

    def transform(self, spec: Json) -> Callable[[Any], Any]:
        """That transform, from a Pillow image to a tensor, for parity."""


_WITH_STEPS: list[StepProvider] = [Timm()]
_LISTED: list[Provider] = [*_WITH_STEPS, HuggingFace(), PythonFunction()]
PROVIDERS = {provider.name: provider for provider in _LISTED}


def provider_of(spec: Json) -> Provider | None:
    return next((provider for provider in _LISTED if provider.name in spec), None)


def step_provider_of(spec: Json) -> StepProvider | None:
    return next((provider for provider in _WITH_STEPS if provider.name in spec), None)


def read_answer(folder: str | Path | None) -> Any:
    return folder and read_json(Path(folder, ANSWER))


def has_steps(spec: Json) -> bool:
    return "steps" in spec or step_provider_of(spec) is not None
