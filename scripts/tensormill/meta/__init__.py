"""MetaD2A's meta-datasets: features, splits and loaders. See docs/meta.md."""

from importlib import import_module
from typing import Any

# Imported on first use, since planning and most jobs have no torch. __init__.pyi has their types.
_HOMES = {
    "FewShotEpisodes": "few_shot",
    "MetaTestDataset": "datasets",
    "MetaTrainDatabase": "datasets",
    "collate_fn": "datasets",
    "get_episode_loader": "datasets",
    "get_meta_test_loader": "datasets",
    "get_meta_train_loader": "datasets",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return getattr(import_module(f"{__name__}.loading.{_HOMES[name]}"), name)
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        raise ModuleNotFoundError(
            f"{name} needs torch. Install it, or tensormill's `meta` extra.", name="torch"
        ) from None
