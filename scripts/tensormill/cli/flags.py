"""The flags that one-off commands share. They become a config, so that one schema checks both."""

import re
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tensormill.config.load import check_config
from tensormill.config.model import Config
from tensormill.core.errors import UserError
from tensormill.packed.anywhere import stage_location
from tensormill.sources.location import Location

ENTRY = "command"  # the name of the one entry in such a config
_LONG_FORM = ("sha256", "inside", "encoding")


def add_source_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("the source").add_argument
    add("--inside", metavar="PATH", help="use only this part of it")
    add("--sha256", help="check the archive's digest first")
    add("--encoding", help="of the archive's entry names; default: detected")
    add("--max-unpacked-bytes", metavar="SIZE", help="as limits.unpacked_bytes")
    add("--max-entries", metavar="N", help="as limits.entries")
    add_storage_flags(add)


def add_storage_flags(add: Callable[..., object]) -> None:
    """`add` is the `add_argument` of a parser or a group."""
    add("--endpoint", metavar="URL", help="the server of an s3:// or obs:// address")
    add("--addressing", choices=("path", "virtual"), help="as storage.s3.addressing")
    add("--requester-pays", action="store_true", help="as storage.s3.requester_pays")


def storage_section(args: Namespace) -> dict[str, Any]:
    service = {key: vars(args).get(key) for key in ("endpoint", "addressing", "requester_pays")}
    return {"s3": service, "obs": service}


def as_config(
    command: str,
    section: str,
    args: Namespace,
    keys: dict[str, Any],
    source_key: str = "source",
    **others: Any,
) -> Config:
    """A config whose `section` has one entry: `keys`, and the source that `args` describe."""
    flags = vars(args)
    source = {"url": args.source} | {key: flags.get(key) for key in _LONG_FORM}
    limits = {key.removeprefix("max_"): flags[key] for key in flags if key.startswith("max_")}
    document = {section: {ENTRY: {source_key: source, **keys}}, "limits": limits, **others}
    document["storage"] = storage_section(args)
    return checked_flags(document, command, section)


def checked_flags(document: dict[str, Any], command: str, section: str) -> Config:
    try:
        return check_config(document, f"tensormill {command}")
    except UserError as error:
        entry_key = re.compile(rf"{section}\.{ENTRY}(\.|: )")  # which the user never typed
        items = [entry_key.sub("", item) for item in error.items]
        raise UserError(entry_key.sub("", error.message), items) from None


def stage_here(
    location: Location,
    config: Config,
    out: Path,
    downloads: Path | None = None,
    keep_strays: bool = False,
    in_place: str | None = None,
) -> None:
    limits = config.limits.of_sources()
    storage = config.storage.plain()
    stage_location(location, out, limits, storage, downloads, keep_strays, in_place)
