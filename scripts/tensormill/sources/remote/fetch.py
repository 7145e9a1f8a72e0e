"""Bringing a download up to date with its location."""

import json
import sys
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from tensormill.core.atomic import FOLDER_MODE
from tensormill.core.console import say
from tensormill.core.digests import file_digest
from tensormill.core.disk import require_room
from tensormill.core.errors import UserError
from tensormill.core.ownership import work_folder
from tensormill.core.phrases import byte_size, counted, examples
from tensormill.core.upgrade import ANY_CONTENT
from tensormill.sources.limits import SourceLimits
from tensormill.sources.location import Location, checked_digest
from tensormill.sources.remote.address import BucketAddress, is_bucket, is_web
from tensormill.sources.remote.download import WHOLE, Download, Whole, pinned_version
from tensormill.sources.remote.errors import UnjoinableError, UnreachableError, changed_meanwhile
from tensormill.sources.remote.objects import Contents, RemoteObject, Store
from tensormill.sources.remote.retry_policy import Meter
from tensormill.sources.remote.settings import Storage
from tensormill.sources.remote.transfer import LargeFile, Transfer, is_large
from tensormill.sources.requests import FetchRequest, LookRequest, RemoteRequest


def look_at_source(request: LookRequest) -> None:
    """Print the location's version as JSON, or else why it has none."""
    reply: dict[str, object]
    try:
        version = look(_whole_location(request), request.limits, request.storage, request.held)
        reply = {"version": version}
    except UserError as error:
        is_unreachable = isinstance(error, UnreachableError)
        reply = {"message": error.message, "items": error.items, "unreachable": is_unreachable}
    json.dump(reply, sys.stdout)


def fetch_source(request: FetchRequest) -> None:
    with work_folder(request.out, request.fingerprint) if request.out else nullcontext():
        fetch(
            _whole_location(request),
            request.download,
            request.limits,
            request.storage,
            request.version,
            keep_strays=request.keep_strays,
        )


def _whole_location(request: RemoteRequest) -> Location:
    if request.secret_file is None:
        return request.location
    return replace(request.location, secret_url=request.secret_file.read_text(encoding="utf-8"))


def open_store(location: Location, storage: Storage) -> Store:
    """Each client is slow to load, so only the one that is needed is imported."""
    if storage.offline:
        raise UserError(f"{location.url} must be fetched, but storage.offline is set. Remove that.")
    if is_bucket(location.url):
        from tensormill.sources.remote.bucket import Bucket

        return Bucket(BucketAddress.parse(location.url), storage)
    if is_web(location.url):
        from tensormill.sources.remote.web_store import WebStore

        return WebStore(location.whole_url, storage)
    from tensormill.sources.remote.hub_store import HubStore

    return HubStore(location.url, storage)


def look(
    location: Location, limits: SourceLimits, storage: Storage, held: str | None = None
) -> str:
    """The version on the server. Someone waits for a plan, so a failure is retried only once."""
    store = open_store(location, replace(storage, retries=min(storage.retries, 1)))
    contents = store.contents(limits.entries)
    if any(remote.size != 0 and not remote.tag for remote in contents.files.values()):
        say(f"{location.url}: the server gives no ETag or date, so only a new size is noticed.")
    return contents.version(held)


def fetch(
    location: Location,
    folder: Path,
    limits: SourceLimits,
    storage: Storage,
    version: str | None = None,
    keep_strays: bool = False,
) -> None:
    """Copy only what `folder` lacks. `version` is the one that a plan has counted on."""
    download = Download(folder)
    url = location.url
    sha256 = location.sha256
    if sha256:
        version = pinned_version(sha256)
    held = download.whole()
    if held and held.version == version and download.is_intact():
        return
    store = open_store(location, storage)
    contents = store.contents(limits.entries)
    if sha256 and contents.is_folder:
        raise UserError(f"{url} is a folder, which has no sha256. Remove that setting.")
    version = version or contents.version(held.version if held else None)
    if not sha256 and contents.version(version) != version:
        if not is_web(url):
            raise changed_meanwhile(url)
        say(
            f"{url}: its ETag, date or size differs from the plan's, so it is fetched as it is now."
        )
    _require_within_limit(url, contents, limits)
    try:
        unchecked = _copy(location, store, contents, download, limits, keep_strays)
    except UnjoinableError:
        say(f"{url}: its ranges may not all be of one version, so it is fetched in one piece.")
        store = open_store(location, storage)  # the first has stopped its threads for good
        files = {name: remote._replace(in_ranges=False) for name, remote in contents.files.items()}
        contents = replace(contents, files=files)
        unchecked = _copy(location, store, contents, download, limits, keep_strays)
    file = None if contents.is_folder else next(iter(contents.files))
    if unchecked and sha256:
        checked_digest(download.files / unchecked[0], [sha256], url)
    elif unchecked:
        advice = " Give the location a sha256." if file else ""
        say(
            f"{url}: the server has no usable checksum for {examples(sorted(unchecked))}, so "
            f"only sizes were checked.{advice}"
        )
    download.seal(Whole(url, version, file, sha256))


def _require_within_limit(url: str, contents: Contents, limits: SourceLimits) -> None:
    size = sum(remote.size or 0 for remote in contents.files.values())
    if size > limits.unpacked_bytes:
        raise UserError(
            f"{url} holds {byte_size(size)}, over the limit of {byte_size(limits.unpacked_bytes)}. "
            "If that is as it should be, raise limits.unpacked_bytes."
        )


def _copy(
    location: Location,
    store: Store,
    contents: Contents,
    download: Download,
    limits: SourceLimits,
    keep_strays: bool,
) -> list[str]:
    """Returns the names of the files that could not be checked."""
    url = location.url
    sha256 = location.sha256
    earlier = dict(download.fetched())

    def is_here(name: str, remote: RemoteObject) -> bool:
        if sha256:
            return bool(earlier.get(name)) and file_digest(download.files / name) == sha256
        # With no tag, nothing shows that the object is the one that was fetched.
        return earlier.get(name) == remote.stamp and bool(remote.tag or remote.size == 0)

    current = {
        name: remote.stamp for name, remote in contents.files.items() if is_here(name, remote)
    }
    wanted = {name: remote for name, remote in contents.files.items() if name not in current}
    large = {
        name: LargeFile(download.unfinished, name, remote)
        for name, remote in wanted.items()
        if is_large(remote, sha256)
    }
    _tidy(download, contents, current, large, keep_strays)
    gone = sorted(earlier.keys() - contents.files.keys())
    if gone:
        say(f"{url}: gone from the server, and so from the copy here: {examples(gone)}")

    total = sum(remote.size or 0 for remote in contents.files.values())
    size = sum(remote.size or 0 for remote in wanted.values())
    size -= sum(len(span) for file in large.values() for span in file.arrived)
    require_room(download.folder, size, f"Fetching {url}")
    meter = Meter(f"fetch {url}", size)
    transfer = Transfer(store, download, wanted, large, sha256, meter, limits.unpacked_bytes)
    transfer.run()
    kept = f"; {byte_size(total - size)} was here already" if size < total else ""
    say(f"{url}: fetched {counted(len(wanted), 'file')}, {byte_size(meter.bytes)}{kept}")
    return transfer.unchecked


def _tidy(
    download: Download,
    contents: Contents,
    current: Mapping[str, str],
    large: Mapping[str, LargeFile],
    keep_strays: bool,
) -> None:
    """Leave only what is current or can be resumed, and note what is to come."""
    owned = download.owned
    journal = download.journal.name
    folders = ["unfinished/", "files/"] + [f"files/{name}/" for name in sorted(contents.folders)]
    parts = [
        f"unfinished/{path.name}" for file in large.values() for path in (file.data, file.ledger)
    ]
    names = folders + parts + [f"files/{name}" for name in contents.files]
    kept = {journal, *parts} | {f"files/{name}" for name in current}
    owned.require_free([*names, journal, WHOLE], keep_strays)
    owned.remove([WHOLE])
    owned.remove(owned.files.keys() - kept)
    owned.claim(dict.fromkeys(names, ANY_CONTENT))
    for folder in folders:
        (download.folder / folder).mkdir(FOLDER_MODE, parents=True, exist_ok=True)
    with owned.scratch() as scratch:
        with (scratch / journal).open("wb") as file:
            file.writelines(download.journal_line(*entry) for entry in current.items())
        owned.put(scratch / journal, ANY_CONTENT)
