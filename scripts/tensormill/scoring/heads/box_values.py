"""What the values of decoded boxes show about their form."""

from collections.abc import Iterable, Sequence

from tensormill.scoring.heads.base import is_whole
from tensormill.scoring.lazy import Array, Frame, np

_MAX_SCORE = 1.1  # allowing for quantisation
_APART = 0.1  # how far two edges must differ to be told apart, as a share of the nearer
_AT_EDGE = 0.02
_ENOUGH_SIDES = 4


def are_class_first(tables: Sequence[Array]) -> bool:
    """Whether rows start with a class and a score, and cannot end with a score and a class."""
    filled = [table for table in tables if table.ndim == 2 and table.shape[1] == 6 and len(table)]
    if not filled:
        return False
    classes, scores, *_, fifth, sixth = np.concatenate(filled).T
    starts_so = is_whole(classes) and scores.max() <= _MAX_SCORE and scores.max() > 0
    return bool(starts_so and (fifth.max() > _MAX_SCORE or not is_whole(sixth)))


def are_in_original(samples: Iterable[tuple[Array, Frame]]) -> bool:
    """Whether each sample's corners are in the original image's pixels, and not the tensor's.

    The image ends at another place in each. Boxes that go well past the nearer end belong to the
    further one, and boxes that stop just at the nearer end belong to it.
    """
    for_original = for_tensor = 0
    for corners, frame in samples:
        if not len(corners):
            continue
        reaches = corners[:, 2:].max(axis=0)
        ends = zip(reaches, frame.source_size[::-1], frame.visible()[2:], strict=True)
        for reach, in_original, in_tensor in ends:
            near, far = sorted((in_original, in_tensor))
            if far - near < _APART * near:
                continue
            if reach > near + (far - near) / 3:
                end = far
            elif abs(reach - near) < _AT_EDGE * near:
                end = near
            else:
                continue
            for_original += end == in_original
            for_tensor += end == in_tensor
    return for_original >= _ENOUGH_SIDES and for_original > 4 * for_tensor
