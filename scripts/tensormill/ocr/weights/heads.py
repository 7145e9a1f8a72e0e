"""Moving a recogniser's heads to another dictionary, character by character."""

import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensormill.ocr.dictionary import Dictionary
from tensormill.ocr.weights.files import Arrays


class _Layout(NamedTuple):
    """Where a tensor has its characters: along `axis`, between some special classes."""

    axis: int
    before: int
    after: int


_CTC = re.compile(r"(\w+\.)?head\.(ctc_head\.)?fc2?\.(weight|bias)")
_LAYOUTS = {
    _CTC: _Layout(-1, 1, 0),
    re.compile(r".*\.sar_head\.decoder\.embedding\.weight"): _Layout(0, 0, 3),
    re.compile(r".*\.sar_head\.decoder\.prediction\.(weight|bias)"): _Layout(-1, 0, 2),
    re.compile(r".*\.gtc_head\.embedding\.embedding\.weight"): _Layout(0, 4, 1),
    re.compile(r".*\.gtc_head\.tgt_word_prj\.weight"): _Layout(-1, 4, 1),
}


def ctc_classes(arrays: Arrays) -> int | None:
    widths = (one.shape[-1] for name, one in arrays.items() if one.ndim and _CTC.fullmatch(name))
    return next(widths, None)


def remapped(arrays: Arrays, old: Dictionary, new: Dictionary) -> Arrays:
    places = _old_places(old, new)
    result = dict(arrays)
    for name, array in arrays.items():
        for pattern, (axis, before, after) in _LAYOUTS.items():
            fits = array.ndim and array.shape[axis] == before + len(old.classes) - 1 + after
            if fits and pattern.fullmatch(name):
                rows = _moved(np.moveaxis(array, axis, 0), places, before, after)
                result[name] = np.ascontiguousarray(np.moveaxis(rows, 0, axis))
    return result


def _old_places(old: Dictionary, new: Dictionary) -> list[int]:
    """For each new character, counted from 0; -1 for one that the weights never saw."""
    first = {entry: place for place, entry in reversed(list(enumerate(old.classes))) if place}
    # Of a repeated character only the last was trained, and only the last will be.
    return [
        (old.index if new.index[entry] == place else first).get(entry, 0) - 1
        for place, entry in enumerate(new.classes[1:], 1)
    ]


def _moved(rows: NDArray[Any], places: list[int], before: int, after: int) -> NDArray[Any]:
    end = len(rows) - after
    characters = rows[before:end]
    # A mean of scores never beats the best, so a new character changes no reading.
    choices = np.concatenate([characters, characters.mean(0, keepdims=True).astype(rows.dtype)])
    return np.concatenate([rows[:before], choices[places], rows[end:]])
