"""Turn raw ML data and weights into exactly what the next tool needs, and prove it.

`prepare` makes one sample's tensor, and `open_export` reads a result. See docs/python.md.
"""

from importlib import import_module

# Imported on first use, since every job and the plan import this file. __init__.pyi has the types.
_HOMES = {
    "Batch": "api.reading",
    "Export": "api.reading",
    "Item": "api.reading",
    "UserError": "core.errors",
    "open_export": "api.reading",
    "prepare": "api.preparing",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_HOMES]
