"""Telling that a destination holds a result as an earlier release wrote it."""

import json
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path

from tensormill.core.manifest import MANIFEST, Manifest
from tensormill.core.records import read_json

_SCORE = "score.json"


def there_in_an_earlier_form(
    folder: Path, names: Collection[str], start_of: Callable[[str, int], bytes]
) -> set[str]:
    """The files that need not be sent though they differ. `start_of` reads the destination's.

    A result that is made again may differ in its manifest alone, and a score may have gained keys
    and files. In the first release's scores, only the predictions can be compared.
    """

    def theirs(name: str) -> bytes:
        return start_of(name, 2 * (folder / name).stat().st_size)

    ours = Manifest.read(folder)
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError, OSError):
        manifest = json.loads(theirs(MANIFEST))
        outputs = manifest["outputs"]
        if outputs == ours.outputs:
            return {MANIFEST}
        if not manifest["stage"] == ours.stage == "scores":
            return set()
        if any(outputs[name] != ours.outputs[name] for name in outputs.keys() - {_SCORE}):
            return set()
        if "task" not in manifest["summary"]:
            return set(names)
        if is_same_score(json.loads(theirs(_SCORE)), read_json(folder / _SCORE)):
            return set(names)
    return set()


def is_same_score(earlier: Mapping[str, object], later: Mapping[str, object]) -> bool:
    """Whether score.json has only gained keys. `against` comes of a setting, not a release."""
    has_new_comparison = bool(later.get("against")) and not earlier.get("against")
    return _only_gained_keys(earlier, later) and not has_new_comparison


def _only_gained_keys(earlier: object, later: object) -> bool:
    """Whether a JSON value says all that it said earlier, at any depth."""
    if isinstance(earlier, dict) and isinstance(later, dict):
        return all(key in later and _only_gained_keys(earlier[key], later[key]) for key in earlier)
    if isinstance(earlier, list) and isinstance(later, list):
        return len(earlier) == len(later) and all(map(_only_gained_keys, earlier, later))
    return earlier == later
