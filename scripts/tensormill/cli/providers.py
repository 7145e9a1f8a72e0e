"""Asking a recipe's provider in this Python, with no workflow around it."""

import importlib.util
from pathlib import Path
from typing import Any

from tensormill.core.digests import value_digest
from tensormill.core.errors import UserError
from tensormill.core.records import write_json
from tensormill.plan.fingerprints import users_fingerprint
from tensormill.recipes.providers import ANSWER, provider_of
from tensormill.recipes.resolve import required_packages
from tensormill.sources.location import require_existing


def missing_packages(spec: dict[str, Any]) -> list[str]:
    needed = required_packages(spec).items()
    return [package for module, package in needed if importlib.util.find_spec(module) is None]


def require_packages(spec: dict[str, Any]) -> None:
    if missing := missing_packages(spec):
        raise UserError(
            f"this recipe needs {missing[0]}. Install it with pip, or use the workflow "
            "(`tensormill init`), which sets it up in an env of its own."
        )


def watched_digest(spec: dict[str, Any]) -> str:
    """Of the user's files on which the provider's answer depends."""
    watched = provider.watched(provider.request(spec)) if (provider := provider_of(spec)) else []
    for path in watched:
        require_existing(path)
    return value_digest(list(map(users_fingerprint, watched)))


def ask_provider(spec: dict[str, Any], folder: Path) -> str | None:
    """Returns the folder of its answer, if the recipe has a provider."""
    if not (provider := provider_of(spec)):
        return None
    question = provider.request(spec) | {"watched": watched_digest(spec)}
    if isinstance(env := provider.env(spec), Path):
        from tensormill.cli.rule_env import env_python  # slow to import, and rarely needed

        question["prefix"] = str(env_python(env).parents[1])
    folder.mkdir()
    write_json(folder / ANSWER, provider.ask(question, folder))
    return str(folder)
