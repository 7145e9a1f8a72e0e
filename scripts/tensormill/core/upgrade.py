"""What tensormill wrote in a folder that has no record of its own.

That is a folder from before there were such records, or a published copy of a result. Whatever
these older records do not vouch for is taken to be the user's.
"""

import json
import os
from contextlib import suppress
from pathlib import Path

from tensormill.core.digests import file_digest
from tensormill.core.errors import UserError
from tensormill.core.manifest import MANIFEST, RECEIPT, REPORT, Manifest
from tensormill.core.records import read_json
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


def older_record(folder: Path, stage: str) -> dict[str, str]:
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
