"""Resolving a recipe through its provider in this Python, with no workflow around it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tensormill.core.digests import value_digest
from tensormill.plan.fingerprints import users_fingerprint
from tensormill.recipes.providers import provider_of, resolve_recipe
from tensormill.recipes.requests import ResolveRequest
from tensormill.sources.location import require_existing


def watched_digest(spec: Mapping[str, Any]) -> str | None:
    """Of the user's files that the recipe names, if it names any."""
    provider = provider_of(spec)
    watched = provider.watched(spec) if provider else []
    for path in watched:
        require_existing(path)
    return value_digest([users_fingerprint(path) for path in watched]) if watched else None


def resolve_here(
    spec: Mapping[str, Any], folder: Path, earlier: Sequence[Path] = ()
) -> Path | None:
    """Returns `folder`, with the resolved recipe in it, or None if the recipe has no provider.

    A hub model stays at the revision that one of the `earlier` results has recorded.
    """
    provider = provider_of(spec)
    if not provider:
        return None
    watched = watched_digest(spec)
    env = provider.env(spec)
    env_prefix = None
    if isinstance(env, Path):
        from tensormill.cli.rule_env import env_python  # slow to import, and rarely needed

        env_prefix = env_python(env).parents[1]
    request = ResolveRequest(
        provider=provider.name,
        spec=provider.request(spec),
        watched=watched,
        out=folder,
        earlier_results=earlier,
        env_prefix=env_prefix,
    )
    resolve_recipe(request)
    return folder
