"""Which of a detector's outputs holds its boxes, scores, labels, masks or count."""

import re
from collections.abc import Sequence
from typing import Literal

from tensormill.scoring.lazy import Array, np
from tensormill.scoring.outputs import Named

Role = Literal["boxes", "scores", "labels", "masks", "count"]
_MIN_MASK_SIDE = 14
_Series = list[Array]  # one output, in each of some samples


def guess_roles(samples: Sequence[Named]) -> list[Role]:
    """By their shapes, then their values, and last their names. A role may come twice."""
    names = list(samples[0])
    rest = {name: [sample[name] for sample in samples] for name in names}
    roles: dict[str, Role] = {}

    def take(name: str, role: Role) -> _Series:
        roles[name] = role
        return rest.pop(name)

    tables = [name for name in names if _is_table_of_boxes(rest[name])]
    if not tables:
        return []
    boxes = take(max(tables, key=lambda name: _box_likeness(rest[name])), "boxes")
    has_scores = boxes[0].shape[-1] > 4
    for name in list(rest):
        first = rest[name][0]
        if len(names) > 2 and first.ndim > 2 and min(first.shape[-2:]) >= _MIN_MASK_SIDE:
            take(name, "masks")

    # With one box for each image, the scores and the labels are single values too.
    singles = [name for name in rest if all(array.size == 1 for array in rest[name])]
    has_one_box = all(array.size == array.shape[-1] for array in boxes)
    if singles and not has_one_box:
        take(singles[0], "count")

    if len(rest) == 2:
        take(max(rest, key=lambda name: _label_likeness(name, rest[name])), "labels")
    for name in list(rest):
        is_labels = has_scores or (
            rest[name][0].dtype.kind != "f" and "labels" not in roles.values()
        )
        take(name, "labels" if is_labels else "scores")
    return [roles[name] for name in names]


def _is_table_of_boxes(series: _Series) -> bool:
    columns = {array.shape[-1] if array.ndim > 1 else 0 for array in series}
    return columns in ({4}, {5}, {6})


def _box_likeness(series: _Series) -> tuple[bool, int, int, float]:
    """Five scores with their batch axis look like one box, and the scores of three classes and
    the background like many. But a box's second corner lies beyond its first."""
    columns = series[0].shape[-1]
    rows = np.concatenate([array.reshape(-1, columns) for array in series])
    are_ordered = (rows[:, 2:4] > rows[:, :2]).all(axis=1)
    return series[0].dtype.kind == "f", len(rows), -columns, float(are_ordered.sum())


def _label_likeness(name: str, series: _Series) -> tuple[bool, bool, bool, bool]:
    """Of two that tie, the first is taken, as in TFLite's own order."""
    values = np.concatenate([array.ravel() for array in series])
    is_integer = values.dtype.kind != "f"
    is_whole = bool((values == values.round()).all())
    is_large = bool((values > 1.5).any())  # quantised labels are not quite whole
    return is_integer, is_whole, is_large, bool(re.search("(?i)class|label", name))
