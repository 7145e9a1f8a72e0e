"""Telling that a destination holds a result as an earlier release wrote it."""

import json
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path

from tensormill.core.manifest import MANIFEST, REPORT, Manifest
from tensormill.core.records import read_json

_SCORE = "score.json"
_CHECKS = re.compile(rb'(?s)<section id="proofs">.*</section>')  # all that later jobs add
_MARKUP = re.compile(rb"(?s)<style>.*?</style>|<[^>]*>|\s")


def there_in_an_earlier_form(
    folder: Path, names: Collection[str], start_of: Callable[[str, int], bytes]
) -> set[str]:
    """The files that need not be sent though they differ. `start_of` reads the destination's.

    A result that is made again may differ in its manifest and its report alone, and a score may
    have gained keys and files. In the first release's scores, only predictions are compared.
    """

    def theirs(name: str) -> bytes:
        return start_of(name, 2 * (folder / name).stat().st_size)

    ours = Manifest.read(folder)
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError, OSError):
        manifest = json.loads(theirs(MANIFEST))
        outputs = manifest["outputs"]
        if outputs == ours.outputs:
            same = {MANIFEST}
            with suppress(LookupError, OSError):  # the destination may have no report
                if REPORT in names and _has_same_checks(theirs(REPORT), folder / REPORT):
                    same.add(REPORT)
            return same
        if not manifest["stage"] == ours.stage == "scores":
            return set()
        if any(outputs[name] != ours.outputs[name] for name in outputs.keys() - {_SCORE}):
            return set()
        if "task" not in manifest["summary"]:
            return set(names)
        if is_same_score(json.loads(theirs(_SCORE)), read_json(folder / _SCORE)):
            return set(names)
    return set()


def _has_same_checks(theirs: bytes, report: Path) -> bool:
    """Whether two reports of the same files tell of the same parity check and scores."""
    sections = [_CHECKS.search(page) for page in (theirs, report.read_bytes())]
    texts = [_MARKUP.sub(b"", section[0]) for section in sections if section]
    return len(texts) == 2 and texts[0] == texts[1]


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
