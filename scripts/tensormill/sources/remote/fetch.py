"""Bringing a download up to date with its location."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from tensormill.core.atomic import FOLDER_MODE
from tensormill.core.console import say
from tensormill.core.digests import file_digest
from tensormill.core.disk import require_room
from tensormill.core.errors import UserError
from tensormill.core.phrases import byte_size, counted, examples
from tensormill.core.upgrade import ANY_CONTENT
from tensormill.sources.limits import SourceLimits
from tensormill.sources.location import Location, checked_digest
from tensormill.sources.remote.address import BucketAddress, is_bucket, is_web
from tensormill.sources.remote.download import WHOLE, Download, Whole, pinned_version
from tensormill.sources.remote.errors import UnjoinableError, changed_meanwhile
from tensormill.sources.remote.large_file import LargeFile, is_large
from tensormill.sources.remote.meter import Meter
from tensormill.sources.remote.objects import Contents, RemoteObject, Store
from tensormill.sources.remote.settings import Storage
from tensormill.sources.remote.transfer import Transfer


def read_request(request: Mapping[str, Any]) -> tuple[Location, SourceLimits, Storage]:
    """What a plan tells the scripts that look at a location and fetch it."""
    file = request["secret_file"]
    secret_url = Path(file).read_text(encoding="utf-8") if file else None
    location = Location(request["url"], request["sha256"], secret_url=secret_url)
    return location, SourceLimits(**request["limits"]), Storage.from_record(request["storage"])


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
    if any(one.size != 0 and not one.tag for one in contents.files.values()):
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
    download, url, sha256 = Download(folder), location.url, location.sha256
    version = pinned_version(sha256) if sha256 else version
    if (held := download.whole()) and held.version == version and download.is_intact():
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
    size = sum(one.size or 0 for one in contents.files.values())
    if size > limits.unpacked_bytes:
        raise UserError(
            f"{url} holds {byte_size(size)}, over the limit of {byte_size(limits.unpacked_bytes)}. "
            "If that is as it should be, raise limits.unpacked_bytes."
        )
    try:
        unchecked = _copy(location, store, contents, download, limits, keep_strays)
    except UnjoinableError:
        say(f"{url}: its ranges may not all be of one version, so it is fetched in one piece.")
        store = open_store(location, storage)  # the first has stopped its threads for good
        files = {name: one._replace(in_ranges=False) for name, one in contents.files.items()}
        contents = replace(contents, files=files)
        unchecked = _copy(location, store, contents, download, limits, keep_strays)
    file = None if contents.is_folder else next(iter(contents.files))
    if unchecked and sha256:
        checked_digest(download.files / unchecked[0], [sha256], url)
    elif unchecked:
        say(
            f"{url}: the server has no usable checksum for {examples(sorted(unchecked))}, so "
            "only sizes were checked." + (" Give the location a sha256." if file else "")
        )
    download.seal(Whole(url, version, file, sha256))


def _copy(
    location: Location,
    store: Store,
    contents: Contents,
    download: Download,
    limits: SourceLimits,
    keep_strays: bool,
) -> list[str]:
    """Returns the names of the files that could not be checked."""
    url, sha256, earlier = location.url, location.sha256, dict(download.fetched())

    def is_here(name: str, one: RemoteObject) -> bool:
        if sha256:
            return bool(earlier.get(name)) and file_digest(download.files / name) == sha256
        # With no tag, nothing shows that the object is the one that was fetched.
        return earlier.get(name) == one.stamp and bool(one.tag or one.size == 0)

    current = {name: one.stamp for name, one in contents.files.items() if is_here(name, one)}
    wanted = {name: one for name, one in contents.files.items() if name not in current}
    large = {
        name: LargeFile(download.unfinished, name, one)
        for name, one in wanted.items()
        if is_large(one, sha256)
    }
    _tidy(download, contents, current, large, keep_strays)
    if gone := sorted(earlier.keys() - contents.files.keys()):
        say(f"{url}: gone from the server, and so from the copy here: {examples(gone)}")

    total = sum(one.size or 0 for one in contents.files.values())
    size = sum(one.size or 0 for one in wanted.values())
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
    owned, journal = download.owned, download.journal.name
    folders = ["unfinished/", "files/", *(f"files/{name}/" for name in sorted(contents.folders))]
    parts = [f"unfinished/{path.name}" for one in large.values() for path in (one.data, one.ledger)]
    names = [*folders, *parts, *(f"files/{name}" for name in contents.files)]
    owned.require_free([*names, journal, WHOLE], keep_strays)
    owned.remove([WHOLE])
    owned.remove(owned.files.keys() - {journal, *parts, *(f"files/{name}" for name in current)})
    owned.claim(dict.fromkeys(names, ANY_CONTENT))
    for folder in folders:
        (download.folder / folder).mkdir(FOLDER_MODE, parents=True, exist_ok=True)
    with owned.scratch() as scratch:
        with (scratch / journal).open("wb") as file:
            file.writelines(download.journal_line(*entry) for entry in current.items())
        owned.put(scratch / journal, ANY_CONTENT)
