"""Record what a provider, such as timm, says of a recipe, and keep the files that go with it."""

from tensormill.core.job import run_job
from tensormill.recipes.providers import resolve_recipe
from tensormill.recipes.requests import ResolveRequest

run_job(ResolveRequest, resolve_recipe)
