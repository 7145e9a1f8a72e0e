"""Providers know a model's recipe, and resolve it in an env of their own.

A `spec` names its provider by a key, which holds the request: `{"timm": {...}, "changes": [...]}`.
timm resolves it to steps. The others have code of their own, which makes each sample's tensors.
"""

import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from tensormill.core.errors import UserError
from tensormill.core.ownership import work_folder
from tensormill.core.records import read_json, write_json
from tensormill.recipes import hub
from tensormill.recipes.requests import RESOLVED_RECIPE, ResolveRequest
from tensormill.recipes.steps import Recipe
from tensormill.recipes.timm_provider import Timm
from tensormill.recipes.vocabularies import with_generator
from tensormill.sources.location import local_path

WHOLE_MODEL = "model"  # in place of a kind of sample, to fetch a model's weights too
Json = Mapping[str, Any]


class Provider(Protocol):
    """The plan uses these too, so a framework is imported inside the method that needs it."""

    name: str

    def env(self, spec: Json) -> str | Path:
        """Where to resolve it: the stem of one of our env files, or a user's file."""

    def packages(self, spec: Json) -> dict[str, str]:
        """Module -> pip package, for resolving it with no env."""

    def request(self, spec: Json) -> dict[str, Any]:
        """The part of the spec that the resolved recipe depends on."""

    def watched(self, spec: Json) -> list[Path]:
        """The user's files that it depends on."""

    def resolve(self, request: ResolveRequest, folder: Path) -> dict[str, Any]:
        """The resolved recipe, as JSON. Files that go with it are put in `folder`."""

    def model(self, spec: Json) -> str:
        """What a manifest calls it."""


class StepProvider(Provider, Protocol):
    def versions(self, resolved_recipe: Json) -> dict[str, str]: ...

    def recipe(
        self, spec: Json, resolved_recipe: Json | None
    ) -> tuple[Recipe, list[dict[str, Any]]]:
        """The steps, or typical ones before it is resolved, and the changes still to be made."""

    def has_transform(self, spec: Json) -> bool:
        """Whether the framework's own transform can follow the spec's changes."""

    def transform(self, spec: Json) -> Callable[[Any], Any]:
        """That transform, from a Pillow image to a tensor, for parity."""


class HuggingFace:
    """A model's own image processor, tokenizer or feature extractor."""

    name = "huggingface"

    def env(self, spec: Json) -> str:
        """Image processors and Whisper's features give other bytes without PyTorch."""
        return "sequences" if spec[self.name]["kind"] == "texts" else "torch"

    def packages(self, spec: Json) -> dict[str, str]:
        kind = spec[self.name]["kind"]
        packages = {"transformers": "transformers"}
        if kind == "audio":
            packages["torch"] = "torch"
        elif kind != "texts":
            packages["torchvision"] = "torchvision"
        elif self.model(spec).endswith((".model", ".spm")):
            packages["sentencepiece"] = "sentencepiece"
        return packages

    def request(self, spec: Json) -> dict[str, Any]:
        return {**spec[self.name], "options": spec["options"]}

    def watched(self, spec: Json) -> list[Path]:
        folder = hub.local_model(self.model(spec))
        return [folder] if folder else []

    def resolve(self, request: ResolveRequest, folder: Path) -> dict[str, Any]:
        name, kind = request.spec["name"], request.spec["kind"]
        fetched = hub.fetch(
            name, folder, with_weights=kind == WHOLE_MODEL, earlier_results=request.earlier_results
        )
        if kind == WHOLE_MODEL:
            return fetched
        from tensormill.recipes import processors

        files = hub.files_of(fetched, folder)
        local_folder = fetched.pop("path")
        given = fetched | request.spec["options"]
        if kind == "audio":
            from tensormill.recipes import audio_features

            recipe = audio_features.settle(files, given)
        else:
            recipe = processors.settle(kind, files, given)
        load_tokenizer = partial(processors.tokenizer, files, fetched)
        facts = with_generator(hub.model_facts(files), files, load_tokenizer)
        return {
            "steps": {self.name: recipe, "model": facts},
            "versions": processors.versions(kind),
            "path": local_folder,
        }

    def model(self, spec: Json) -> str:
        return str(spec[self.name]["name"])


class PythonFunction:
    """The user's own function, which exports/function.py calls for each sample."""

    name = "python"

    def env(self, spec: Json) -> str | Path:
        """With an env file it is resolved in that env, to learn where conda has built it."""
        return _env_file(spec[self.name]["env"]) or "sources"

    def packages(self, spec: Json) -> dict[str, str]:
        return {}

    def request(self, spec: Json) -> dict[str, Any]:
        return dict(spec[self.name])

    def watched(self, spec: Json) -> list[Path]:
        script = local_path(self.model(spec).rpartition(":")[0])
        env_file = _env_file(spec[self.name]["env"])
        return [script, env_file] if env_file else [script]

    def resolve(self, request: ResolveRequest, folder: Path) -> dict[str, Any]:
        env = request.spec["env"]
        python = None
        if _env_file(env):
            python = Path(request.env_prefix or os.environ.get("CONDA_PREFIX", ""), "bin/python")
        elif env:
            python = local_path(env) / "bin/python"
        if python and not python.exists():
            raise UserError(
                f"the env {env} has no bin/python. Name a conda .yaml file that lists "
                "python and numpy, or the folder of a conda env or a venv."
            )
        recorded = {"function": request.spec["function"], "env": env, "watched": request.watched}
        path = str(python) if python else None
        return {"steps": {self.name: recorded}, "versions": {}, "path": path}

    def model(self, spec: Json) -> str:
        return str(spec[self.name]["function"])


def _env_file(env: str | None) -> Path | None:
    if env and env.lower().endswith((".yaml", ".yml")):
        return local_path(env).absolute()
    return None


_WITH_STEPS: list[StepProvider] = [Timm()]
_LISTED: list[Provider] = [*_WITH_STEPS, HuggingFace(), PythonFunction()]
PROVIDERS = {provider.name: provider for provider in _LISTED}


def provider_of(spec: Json) -> Provider | None:
    return next((provider for provider in _LISTED if provider.name in spec), None)


def step_provider_of(spec: Json) -> StepProvider | None:
    return next((provider for provider in _WITH_STEPS if provider.name in spec), None)


def has_steps(spec: Json) -> bool:
    return "steps" in spec or step_provider_of(spec) is not None


def resolve_recipe(request: ResolveRequest) -> None:
    """The job: it fills `request.out` with the resolved recipe and the files that go with it."""
    is_kept = request.fingerprint is not None  # a one-off command's folder ends with the command
    with work_folder(request.out, request.fingerprint, durable=is_kept) as folder:
        resolved_recipe = PROVIDERS[request.provider].resolve(request, folder)
        write_json(folder / RESOLVED_RECIPE, resolved_recipe, durable=False)


def read_resolved(folder: str | Path | None) -> Any:
    """What that job left in `folder`. None stands for a recipe that has no provider."""
    return read_json(Path(folder, RESOLVED_RECIPE)) if folder else None
