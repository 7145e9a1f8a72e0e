"""The form in which programs get a sample's tensors."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]
# A dict for a recipe with several inputs. `Any` spares those who have one input a type check.
Tensors = NDArray[Any] | Any


def one_or_all(arrays: Mapping[str, NDArray[Any]]) -> Tensors:
    return next(iter(arrays.values())) if len(arrays) == 1 else dict(arrays)
