"""From files and overrides to a checked Config."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from tensormill.config.model import Config
from tensormill.config.problems import problem_lines
from tensormill.config.yaml_file import read_yaml
from tensormill.core.errors import UserError


def load_config(files: Sequence[Path], overrides: Mapping[str, Any] | None = None) -> Config:
    """Later files, then the overrides, are merged into the first, as Snakemake merges them."""
    document: dict[str, Any] = {}
    for layer in (*map(read_yaml, files), overrides or {}):
        document = _merged(document, layer)
    origins = [*map(str, files), *(["--config"] if overrides else [])]
    return check_config(document, " + ".join(origins))


def check_config(document: Mapping[str, Any], origin: str) -> Config:
    try:
        config = Config.model_validate(document)
        problems = list(config.problems())
    except ValidationError as error:
        problems = list(problem_lines(Config, error))
    if len(problems) == 1:
        raise UserError(f"{origin}: {problems[0]}")
    if problems:
        raise UserError(f"{origin} has {len(problems)} mistakes:", problems)
    return config


def _merged(base: Mapping[str, Any], layer: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in layer.items():
        both_nested = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = _merged(merged[key], value) if both_nested else value
    return merged
