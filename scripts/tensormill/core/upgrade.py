"""Reading what earlier releases stored. training/upgrade.py does the same for trainings' runs."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tensormill.core.digests import SHA256_LENGTH, file_digest
from tensormill.core.errors import UserError
from tensormill.core.junk_files import PRIVATE
from tensormill.core.manifest import MANIFEST, RECEIPT, REPORT, Manifest
from tensormill.core.progress import Progress
from tensormill.core.records import read_json, read_records
from tensormill.core.verify import files_in

ANY_CONTENT = "*"  # in place of a digest, for a file that is made again if it is damaged
WORK, DOWNLOAD = "work", "download"  # in place of a stage, for the folders under work/
_UNREADABLE = (UserError, OSError, ValueError, LookupError, TypeError, RecursionError)
# Files that are written last, with keys that tell them from a user's file of the same name.
_LAST_FILES = {
    RECEIPT: {"fingerprint"},
    "source.json": {"origin", "kind", "sha256", "version", "copy"},  # boot has no receipts
}
_RUNS_HEADER = b"run\tstate\texit_status\tcommand_seconds\tfiles\tbytes\n"
OLDER_WORK_FOLDERS = (  # which the first release made, and `clean` still frees
    f"work/timm/*/{RECEIPT}",
    f"work/images/*/labels/{RECEIPT}",
    f"work/images/*/*/prepared/{RECEIPT}",
    f"work/images/*/recipes/*/gathered/{RECEIPT}",
)
VERDICTS = {"scores": "score.json", "parity": "parity.json"}  # by the stage
# A release may word or draw these differently.
VERDICT_VIEWS = {*VERDICTS.values(), REPORT, "worst.json"}
# What a score from before signatures says in other words today, or of whole outputs, not parts.
_RESTATED = {"notes", "warnings", "settings"}
_RESTATED_IN_AGAINST = {"outputs", "worst", "cosine_min", "cosine_mean", "max_error", "mean_error"}
_CHECKS = re.compile(rb'(?s)<section id="proofs">.*</section>')  # all that later jobs add
_MARKUP = re.compile(rb'(?s)<style>.*?</style>|<p class="legend">.*?</p>|<[^>]*>|\s')


# Which files are ours.


def older_record(folder: Path, stage: str) -> dict[str, str]:
    """What we wrote in a folder that has no record of its own, each file with its digest.

    That is a folder from before there were such records, or a published copy of a result. Whatever
    its other files do not vouch for is taken to be the user's.
    """
    files: dict[str, str] = {}
    if stage == WORK:
        readers = [_of_step]
    elif stage == DOWNLOAD:
        readers = [_of_download]
    else:
        readers = [_unlisted, _of_manifest]
    for read in readers:
        with suppress(*_UNREADABLE):
            files |= read(folder, stage)
    return {name: digest for name, digest in files.items() if _stays_inside(name)}


def _stays_inside(name: str) -> bool:
    parts = name.rstrip("/").split("/")
    return "" not in parts and ".." not in parts


def _of_manifest(folder: Path, stage: str) -> dict[str, str]:
    manifest = Manifest.read(folder)
    if manifest.stage != stage:
        return {}
    files = {**manifest.outputs, MANIFEST: file_digest(folder / MANIFEST)}
    if stage == "train":  # it lists the current run too, and no run is ever ours to delete
        return {name: digest for name, digest in files.items() if "/" not in name}
    if stage in ("images", "texts", "audio"):
        files |= {name: ANY_CONTENT for name in files if name.startswith("bin/")}
        with suppress(OSError):
            if b'<section id="proofs">' in (folder / REPORT).read_bytes():
                files[REPORT] = ANY_CONTENT
    return files


def _unlisted(folder: Path, stage: str) -> dict[str, str]:
    """What these stages leave after a failure too, when they have no manifest."""
    names = []
    if stage == "ocr":
        names = ["report.json", *read_json(folder / "report.json")["files"]]
    if stage == "parity" and {"on_purpose", "export"} <= set(read_json(folder / "parity.json")):
        names = ["parity.json"]
    if stage == "train" and (folder / "runs.tsv").read_bytes().startswith(_RUNS_HEADER):
        names = ["runs.tsv"]
    return dict.fromkeys(names, ANY_CONTENT)


def _of_step(folder: Path, stage: str) -> dict[str, str]:
    """Such a folder was emptied before its step, so whatever is older than its end is ours."""
    for name, keys in _LAST_FILES.items():
        last = folder / name
        if last.exists():
            if set(read_json(last)) != keys:
                return {}
            end = last.stat()
            break
    else:
        return {}
    # In a copy that kept its times, change times say nothing.
    is_copy = end.st_ctime - end.st_mtime > 60
    # boot shares its folder with downloads, and with whatever else the user keeps there.
    tops = None if last.name == RECEIPT else ("files", last.name)
    files = {".snakemake_timestamp": ANY_CONTENT}
    for parent, folders, names in os.walk(folder):
        for name in (*folders, *names):
            path = os.path.join(parent, name)
            status = os.lstat(path)
            inside = os.path.relpath(path, folder)
            if tops and inside.partition("/")[0] not in tops:
                continue
            is_same_file = is_copy or status.st_ctime_ns <= end.st_ctime_ns or status.st_nlink > 1
            if name in folders and not os.path.islink(path):
                files[f"{inside}/"] = ANY_CONTENT  # a folder is removed only once it is empty
            elif status.st_mtime_ns <= end.st_mtime_ns and is_same_file:
                files[inside] = ANY_CONTENT
    return files


def _of_download(folder: Path, stage: str) -> dict[str, str]:
    """Its journal names the files that arrived, and a list of ranges each one that is partial."""
    names = ["fetched.jsonl", "whole.json"]
    for line in (folder / "fetched.jsonl").read_bytes().splitlines(keepends=True):
        if line.endswith(b"\n"):
            name, _, _ = json.loads(line)
            names.append(f"files/{name}")
    names += (f"{os.path.relpath(parent, folder)}/" for parent, _, _ in os.walk(folder / "files"))
    for name in files_in(folder / "unfinished"):
        if name.endswith(".ranges"):
            names += [f"unfinished/{name}", f"unfinished/{name.removesuffix('.ranges')}"]
    return dict.fromkeys(names, ANY_CONTENT)


# Digests.


def in_version_1(folder: Path, manifest: Manifest) -> Manifest:
    """With SHA-256 for the tensors too, to compare them with old records. It reads them all."""
    outputs = dict(manifest.outputs)
    tensors = [name for name, digest in outputs.items() if len(digest) != SHA256_LENGTH]
    progress = Progress(f"compare {folder} with older records", "files", len(tensors))
    for name in progress.counting(tensors):
        outputs[name] = file_digest(folder / name)
    return replace(manifest, format_version=1, outputs=outputs)


def recorded_digest(tensor: Mapping[str, object]) -> str:
    """Of a tensor in a ledger. Those of format version 1 have only a SHA-256."""
    return str(tensor.get("xxh128") or tensor["sha256"])


# Scores.


def earlier_scorings(result: Path, has_history: bool) -> Iterator[tuple[str, str, str]]:
    """The digest of a score's results, the folder of their export, and the digest of that.

    `has_history` is whether the score has today's record, which goes file by file.
    """
    history = result / PRIVATE / "scored.jsonl"
    with suppress(OSError, ValueError, UserError, LookupError):
        if history.exists():
            for run in read_records(history):
                yield run["results"], run["export"], run["tensors"]
        elif not has_history:
            manifest = Manifest.read(result)
            if manifest.settings["outputs"]:
                export = manifest.inputs["export"]
                yield manifest.inputs["outputs"]["sha256"], export["path"], export["sha256"]


# Whether a destination already holds a result.


def there_in_an_earlier_form(
    folder: Path, sha256s: Mapping[str, str], start_of: Callable[[str, int], bytes]
) -> set[str]:
    """Which of these files need not be sent though they differ. `start_of` reads those there.

    A result that is made again may differ in its manifest and its report alone, and a score may
    have gained keys and files. In the first release's scores, only predictions are compared.
    """

    def theirs(name: str) -> bytes:
        return start_of(name, 2 * (folder / name).stat().st_size)

    ours = Manifest.read(folder)
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError, OSError):
        manifest = json.loads(theirs(MANIFEST))
        outputs = manifest["outputs"]
        if outputs in (ours.outputs, {name: sha256s[name] for name in ours.outputs}):
            same = {MANIFEST}
            with suppress(LookupError, OSError):  # the destination may have no report
                if REPORT in sha256s and _has_same_checks(theirs(REPORT), folder / REPORT):
                    same.add(REPORT)
            return same
        if manifest["stage"] != ours.stage or ours.stage not in VERDICTS:
            return set()
        if any(outputs[name] != ours.outputs[name] for name in outputs.keys() - VERDICT_VIEWS):
            return set()
        if ours.stage == "scores" and "task" not in manifest["summary"]:
            return set(sha256s)
        name = VERDICTS[ours.stage]
        earlier = json.loads(theirs(name))
        if is_same_verdict(earlier, read_json(folder / name), manifest["format_version"]):
            return set(sha256s)
    return set()


def _has_same_checks(theirs: bytes, report: Path) -> bool:
    """Whether two reports of the same files tell of the same parity check and scores."""
    sections = [_CHECKS.search(page) for page in (theirs, report.read_bytes())]
    texts = [_MARKUP.sub(b"", section[0]) for section in sections if section]
    return len(texts) == 2 and texts[0] == texts[1]


def is_same_verdict(
    earlier: Mapping[str, object], later: Mapping[str, object], earlier_format: int
) -> bool:
    """Whether it has only gained keys. A score's `against` comes of a setting, not a release."""
    if earlier_format == 1:  # it named its export by the tensors' SHA-256
        earlier = {key: value for key, value in earlier.items() if key != "export"}
    against = earlier.get("against")
    has_new_comparison = bool(later.get("against")) and not against
    if "assumed" not in earlier:
        earlier = {key: value for key, value in earlier.items() if key not in _RESTATED}
        if isinstance(against, dict):
            kept = {key: value for key, value in against.items() if key not in _RESTATED_IN_AGAINST}
            earlier["against"] = kept
    return _only_gained_keys(earlier, later) and not has_new_comparison


def _only_gained_keys(earlier: object, later: object) -> bool:
    """Whether a JSON value says all that it said earlier, at any depth."""
    if isinstance(earlier, dict) and isinstance(later, dict):
        return all(key in later and _only_gained_keys(earlier[key], later[key]) for key in earlier)
    if isinstance(earlier, list) and isinstance(later, list):
        return len(earlier) == len(later) and all(map(_only_gained_keys, earlier, later))
    return earlier == later
