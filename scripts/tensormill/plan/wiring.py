"""Turning the plan's methods into the functions that Snakemake calls."""

from collections.abc import Callable
from typing import Any, TypeVar

from tensormill.core.console import reporting_errors

T = TypeVar("T")


def lookup_plan(function: Callable[..., T]) -> Callable[[Any], T]:
    """Call `function` with a job's wildcards by name. A UserError ends the run in one line."""

    def call(wildcards: Any) -> T:
        with reporting_errors():
            return function(**dict(wildcards.items()))

    return call
