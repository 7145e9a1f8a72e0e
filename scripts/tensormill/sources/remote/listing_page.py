"""One page of a bucket's listing, in the first version, which every server has."""

from typing import NamedTuple
from urllib.parse import quote, unquote_plus
from xml.etree import ElementTree

from tensormill.sources.remote.objects import RemoteObject

MOST_PAGE_BYTES = 1 << 25  # a thousand of the longest keys, escaped, take a tenth of this


class Page(NamedTuple):
    objects: list[RemoteObject]
    folders: list[str]  # only where a delimiter was given
    next_marker: str | None  # None on the last page


def page_query(prefix: str, marker: str, delimiter: str, escape_keys: bool) -> str:
    """In the order and spelling that a signature needs. XML cannot hold every key unescaped."""
    given = {"delimiter": delimiter, "encoding-type": "url" * escape_keys, "marker": marker}
    pairs = [*((name, value) for name, value in given.items() if value), ("prefix", prefix)]
    return "&".join(f"{name}={quote(value, safe='')}" for name, value in pairs)


def parse_page(xml: bytes) -> Page:
    """Raises ValueError for anything else, such as a web page."""
    try:
        root = ElementTree.fromstring(xml)
    except ElementTree.ParseError as error:
        raise ValueError(str(error)) from None
    space = root.tag.removesuffix("ListBucketResult")
    if space == root.tag:
        raise ValueError(f"a {root.tag}")

    def text(element: ElementTree.Element, name: str) -> str:
        return element.findtext(space + name, "")

    plain = unquote_plus if text(root, "EncodingType") == "url" else str
    objects = [
        RemoteObject(plain(text(one, "Key")), int(text(one, "Size")), text(one, "ETag").strip('"'))
        for one in root.findall(f"{space}Contents")
    ]
    folders = [plain(text(one, "Prefix")) for one in root.findall(f"{space}CommonPrefixes")]
    marker = plain(text(root, "NextMarker")) or (objects[-1].key if objects else "")
    return Page(objects, folders, marker if text(root, "IsTruncated") == "true" else None)
