"""Providers: frameworks that know a model's recipe, and are asked for it in an env of their own.

A `spec` names its provider by a key, which holds the request: `{"timm": {...}, "changes": [...]}`.
"""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from tensormill.recipes.steps import Recipe
from tensormill.recipes.timm_provider import Timm

ANSWER = "answer.json"  # in the folder of the job that asks
Json = Mapping[str, Any]


class Provider(Protocol):
    """The plan uses these too, so the framework is imported inside `ask` and `transform`."""

    name: str
    env: str  # the stem of the env file that has the framework
    packages: dict[str, str]  # module -> pip package

    def request(self, spec: Json) -> dict[str, Any]:
        """What to ask, as JSON."""

    def ask(self, request: Json) -> dict[str, Any]:
        """The framework's answer, as JSON."""

    def versions(self, answer: Json) -> dict[str, str]: ...

    def settings(self, spec: Json) -> dict[str, Any]:
        """What a manifest records."""

    def model(self, spec: Json) -> str: ...

    def recipe(self, spec: Json, answer: Json | None) -> tuple[Recipe, list[dict[str, Any]]]:
        """The steps, and the changes still to be made to them. With no answer, typical steps."""

    def has_transform(self, spec: Json) -> bool:
        """Whether the framework's own transform can follow the spec's changes."""

    def transform(self, spec: Json) -> Callable[[Any], Any]:
        """That transform, from a Pillow image to a tensor, for parity."""


_LISTED: list[Provider] = [Timm()]
PROVIDERS = {provider.name: provider for provider in _LISTED}


def provider_of(spec: Json) -> Provider | None:
    return next((provider for name, provider in PROVIDERS.items() if name in spec), None)
