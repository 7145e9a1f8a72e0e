"""For each task, head and usual form of outputs: an export, its truth, and a sound model's outputs.

Tests that must hold for every task and head go through `all_scenarios`.
"""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass

from tensormill.exports.result import Export


@dataclass(frozen=True)
class Scenario:
    export: Export  # in out/
    keys: dict  # of the score: `task`, `head`, `truth` and whatever else it needs
    names: list[str]  # of the outputs, as such a model's ONNX file has them
    # From a sample and its frame to those outputs: channels first, with no batch axis, and float32
    # unless they are classes or counts. They score perfectly, and differ for each sample.
    outputs: Callable


def _modules():
    found = pkgutil.iter_modules(__path__)
    return [importlib.import_module(f"{__name__}.{module.name}") for module in found]


def all_scenarios():
    """By "TASK/HEAD/FORM". Each takes the fixture `cli` and a seed, and gives a `Scenario`."""
    return {name: build for module in _modules() for name, build in module.SCENARIOS.items()}


def option_values(prefix):
    """For each key of a task or a head, a value that is not its default.

    Where modules share a key, it is the value of that whose scenarios' names start with `prefix`.
    """

    def is_own(module):
        return any(name.startswith(prefix) for name in module.SCENARIOS)

    modules = sorted(_modules(), key=is_own)
    return {key: value for module in modules for key, value in module.OPTION_VALUES.items()}
