"""The last job of an export, which replaces the result.

Shards import nothing of this, so they neither load it nor rerun when it changes.
"""

import gc
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from tensormill.core.atomic import FOLDER_MODE, link_or_copy, narrow_mode
from tensormill.core.console import say
from tensormill.core.digests import file_digest, has_digest
from tensormill.core.disk import flush, flush_tree, is_blank
from tensormill.core.errors import UserError
from tensormill.core.file_states import exact_state
from tensormill.core.junk_files import PRIVATE
from tensormill.core.locks import locked
from tensormill.core.manifest import RECEIPT, REPORT, Manifest
from tensormill.core.ownership import PREVIOUS, OwnedFolder, discard
from tensormill.core.phrases import counted, examples
from tensormill.core.upgrade import ANY_CONTENT, recorded_digest
from tensormill.core.user_code import DependencyRecord
from tensormill.exports.describe import Describer, Draft, describe
from tensormill.exports.durability import FLUSHED, epoch_of_writes, is_cheap_to_flush
from tensormill.exports.gather import Gathering
from tensormill.exports.kind import MakeConverter, MakeTarget, Target
from tensormill.exports.labels import Labelling
from tensormill.exports.ledger import KILLED, Ledger, Tally, tensor_files
from tensormill.exports.listing import Listing
from tensormill.exports.lists import BIN
from tensormill.exports.requests import DescribeRequest, OpenSource, open_files
from tensormill.exports.shard import TENSORS, new_tensors, part_name
from tensormill.sources.tree import SourceTree

EDITED = f"{PRIVATE}/edited"  # in a result: what its user had changed, and an export has replaced

MakeDescriber = Callable[[Target], Describer]
WriteReport = Callable[[DescribeRequest, SourceTree], None]


def describe_job(
    request: DescribeRequest,
    make_target: MakeTarget,
    make_converter: MakeConverter,
    make_describer: MakeDescriber,
    write_report: WriteReport,
    open_source: OpenSource = open_files,
) -> None:
    """A refusal leaves the result and the shards as they were. A killed run can be repeated."""
    gc.set_threshold(100_000)  # it makes millions of records, and hardly any cycles
    tree = request.open(open_source, request.listing)
    target = make_target(request.recipe)
    listing = Listing.read(request.listing)
    result = OwnedFolder(target.result, listing.kind)
    if request.fingerprint:  # Snakemake made the folder, whereas a command's may be the user's
        narrow_mode(result.path)
    with result.scratch() as scratch:
        gathering = Gathering(tree, listing, target, make_converter, request.shards, scratch)
        gathering.collect(request.skips_unusable, with_sha256="checksums" in request.forms.outputs)
        draft = Draft(
            folder=scratch / "result",
            tree=tree,
            listing=listing,
            labelling=Labelling.read(request.listing),
            target=target,
            forms=request.forms,
            gathering=gathering,
        )
        draft.folder.mkdir()
        account = describe(draft, make_describer(target), request.dataset, request.fingerprint)
        _install(draft, result, request)
    _remove_parts(target, request.shards)
    say(*account)
    write_report(request, tree)


def _install(draft: Draft, result: OwnedFolder, request: DescribeRequest) -> None:
    gathering = draft.gathering
    ledger = gathering.ledger
    files = result.files_of(draft.folder)
    # An edited tensor is set aside and made again, so it never stands in the way.
    files |= {name: ANY_CONTENT for name in files if name.startswith(f"{BIN}/")}
    files[f"{BIN}/"] = ANY_CONTENT
    if ledger.may_be_garbled:
        _set_aside_garbled_forms(result)
    result.require_free([*files, REPORT])
    _keep_edited_tensors(result, ledger, gathering.kept)

    discard(result.private / PREVIOUS)
    result.remove([name for name in result.files if not name.startswith(f"{BIN}/")])
    result.claim(files)
    states = gathering.fill_bin()
    if request.code_revision:
        record = DependencyRecord(gathering.dependencies, request.code_revision)
        record.write(ledger.dependency_record)

    if is_cheap_to_flush(gathering.disk_bytes):
        flush_tree(result.path / BIN)
        flush_tree(draft.folder)
        epoch = FLUSHED
    else:  # the tables are small, and must not be taken for edited ones after a power cut
        for path in draft.folder.iterdir():
            flush(path)
        epoch = epoch_of_writes(result.path)
    result.move_in(draft.folder)
    result.settle(files)
    fingerprint = KILLED if gathering.has_killed_sample else request.tensors_fingerprint
    ledger.write_tally(Tally(fingerprint, str(states), epoch, len(request.shards)))


def _keep_edited_tensors(result: OwnedFolder, ledger: Ledger, kept: set[str]) -> None:
    """Whether they are about to be made again, or to go with their sample or their recipe."""
    edited = []
    for name, digest in _tensors_that_may_differ(result, ledger, kept):
        path = result.path / name
        if path.is_symlink() or not path.is_file() or has_digest(path, digest):
            continue
        if ledger.is_intact or not is_blank(path):  # a power cut leaves blank files
            edited.append(name)
    copies = [_copy_aside(result, name) for name in edited]
    if len(edited) == 1:
        say(f"{result.path / edited[0]} has been edited. A copy is kept: {copies[0]}")
    elif edited:
        say(
            f"{result.path}: {counted(len(edited), 'tensor')} have been edited "
            f"({examples(edited)}). Copies are kept in {result.path / EDITED}"
        )


def _tensors_that_may_differ(
    result: OwnedFolder, ledger: Ledger, kept: set[str]
) -> Iterator[tuple[str, str]]:
    """Those that are not kept, each with the digest that it was written with."""
    if not ledger.bin.exists():
        return
    prefix = f"{BIN}/"
    leaving = {name.removeprefix(prefix) for name in result.files if name.startswith(prefix)}
    leaving = {path for path in leaving - kept if path.endswith(".bin")}
    for outcome in ledger.outcomes():
        if not leaving:
            return
        for path, tensor in tensor_files(outcome):
            if path in leaving:
                leaving.remove(path)
                if tensor["state"] != exact_state(f"{ledger.bin}/{path}"):
                    yield prefix + path, recorded_digest(tensor)
    if leaving:  # a published copy has no ledger
        digests = _earlier_digests(result)
        for name in sorted(digests.keys() & {prefix + path for path in leaving}):
            yield name, digests[name]


def _earlier_digests(result: OwnedFolder) -> Mapping[str, str]:
    for folder in (result.path, result.private / PREVIOUS):  # Snakemake deletes the first
        with suppress(UserError):
            return Manifest.read(folder).outputs
    return {}


def _set_aside_garbled_forms(result: OwnedFolder) -> None:
    """Like bin/, npy/ and its like may not have been flushed. A power cut is then no edit."""
    for name in list(result.files):
        is_form = "/" in name and not name.startswith(f"{BIN}/")
        if is_form and os.path.isfile(result.path / name) and not result.owns(name):
            copy = _copy_aside(result, name)
            say(f"{result.path / name} was garbled or edited. A copy is kept: {copy}")
            result.claim({name: ANY_CONTENT})


def _copy_aside(result: OwnedFolder, name: str) -> Path:
    path = result.path / name
    copy = result.path / EDITED / f"{name}.edited-{file_digest(path)[:8]}"
    copy.parent.mkdir(FOLDER_MODE, parents=True, exist_ok=True)
    with suppress(FileExistsError):  # the same edit, kept before
        link_or_copy(path, copy)
    flush(copy)
    return copy


def _remove_parts(target: Target, shards: Sequence[Path]) -> None:
    if not shards:
        return
    part = f"{part_name(target)}/"
    for shard in map(OwnedFolder, shards):
        receipt = shard.path / RECEIPT
        if receipt.exists():
            with locked(receipt):  # exports that share the shard all rewrite its record
                shard.remove([name for name in shard.files if name.startswith(part)])
    work = shards[0].parent
    tensors = new_tensors(work, target)
    discard(tensors)
    with suppress(OSError):  # it stays while it holds another export's
        tensors.parent.rmdir()
    OwnedFolder(work / TENSORS).prune()
