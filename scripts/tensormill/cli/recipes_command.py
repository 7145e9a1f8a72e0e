"""`tensormill recipes`: the presets and this directory's recipes, as steps that can be pasted."""

from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from tensormill.cli.providers import missing_packages
from tensormill.config.load import load_config
from tensormill.config.recipes import no_such_recipe, recipe_spec
from tensormill.core.errors import UserError
from tensormill.core.manifest import MANIFEST, Manifest
from tensormill.core.records import read_json
from tensormill.recipes.check import check
from tensormill.recipes.presets import AUDIO_PRESETS, PRESETS
from tensormill.recipes.providers import ANSWER, StepProvider, provider_of, step_provider_of
from tensormill.recipes.resolve import resolve
from tensormill.recipes.steps import Recipe, RecipeError, from_json, step_lines


def main(parser: ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("names", metavar="NAME", nargs="*", help="default: all")
    names = parser.parse_args(arguments).names
    own = load_config([Path("config.yaml")]).recipes if Path("config.yaml").exists() else {}
    for name in names or [*PRESETS, *AUDIO_PRESETS, *own]:
        if name not in {*PRESETS, *AUDIO_PRESETS, *own}:
            raise UserError(no_such_recipe(name, own))
        spec = recipe_spec(name, own)
        if with_steps := step_provider_of(spec):
            _print_provided(name, spec, with_steps, may_ask=bool(names))
        elif provider := provider_of(spec):
            model = provider.model(spec)
            print(f"{name}:  # {provider.name} gives the tensors of {model} when it is exported\n")
        elif preset := spec.get("audio"):
            print(f"# {name} is for audio: {AUDIO_PRESETS[preset]}\n")
        else:
            purpose = PRESETS[name].purpose if name not in own else "from config.yaml"
            _print_steps(name, resolve(spec), purpose)


def _print_steps(name: str, recipe: Recipe, purpose: str) -> None:
    print(f"{name}:  # {check(recipe)}; {purpose}\n  steps:")
    print(*(f"    - {line}" for line in step_lines(recipe)), "", sep="\n")


def _print_provided(name: str, spec: dict[str, Any], provider: StepProvider, may_ask: bool) -> None:
    """The framework takes seconds to import, so it is asked only for a recipe that was named."""
    model, request = provider.model(spec), provider.request(spec)
    answer = next((one for one in _answers() if one.get("request") == request), None)
    if not answer and may_ask and provider.name not in missing_packages(spec):
        answer = provider.ask(request, Path())
    if answer:
        try:
            recipe = resolve(spec, answer)
        except RecipeError as error:
            raise UserError(f"recipes.{name}: {error}.") from None
        version = provider.versions(answer)[provider.name]
        return _print_steps(name, recipe, f"{model} in {provider.name} {version}")
    for path in sorted(Path("results/images").glob(f"*/{name}/{MANIFEST}")):
        if (settings := Manifest.read(path.parent).settings).get(provider.name) == model:
            purpose = f"{model}, as it was last exported to {path.parent}"
            return _print_steps(name, from_json(settings["steps"]), purpose)
    return print(f"{name}:  # {provider.name} gives the steps of {model} when it is exported\n")


def _answers() -> Iterator[dict[str, Any]]:
    """Those that the workflow has been given here."""
    for path in sorted(Path("work/providers").glob(f"*/{ANSWER}")):
        with suppress(OSError, ValueError, TypeError):  # the next run replaces a damaged one
            yield dict(read_json(path))
