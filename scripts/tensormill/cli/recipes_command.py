"""`tensormill recipes`: the presets and this directory's recipes, as steps that can be pasted."""

from argparse import ArgumentParser
from pathlib import Path

from tensormill.config.load import load_config
from tensormill.config.recipes import no_such_recipe, recipe_spec
from tensormill.core.errors import UserError
from tensormill.recipes.check import check
from tensormill.recipes.presets import AUDIO_PRESETS, PRESETS
from tensormill.recipes.providers import has_steps, provider_of
from tensormill.recipes.resolve import resolve
from tensormill.recipes.steps import step_lines


def main(parser: ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("names", metavar="NAME", nargs="*", help="default: all")
    names = parser.parse_args(arguments).names
    own = load_config([Path("config.yaml")]).recipes if Path("config.yaml").exists() else {}
    for name in names or [*PRESETS, *AUDIO_PRESETS, *own]:
        if name not in {*PRESETS, *AUDIO_PRESETS, *own}:
            raise UserError(no_such_recipe(name, own))
        spec = recipe_spec(name, own)
        if provider := provider_of(spec):
            model = provider.model(spec)
            what = "steps" if has_steps(spec) else "tensors"
            print(f"{name}:  # {provider.name} gives the {what} of {model} when it is exported\n")
            continue
        if preset := spec.get("audio"):
            print(f"# {name} is for audio: {AUDIO_PRESETS[preset]}\n")
            continue
        recipe = resolve(spec)
        purpose = PRESETS[name].purpose if name not in own else "from config.yaml"
        print(f"{name}:  # {check(recipe)}; {purpose}\n  steps:")
        print(*(f"    - {line}" for line in step_lines(recipe)), "", sep="\n")
