"""HTML in which everything is text unless it was made here."""

import html
from collections.abc import Sequence

from tensormill.core.phrases import printable

_EMPTY_TAGS = frozenset({"img", "meta"})


class Html(str):
    """Markup that is safe as it is."""

    __slots__ = ()


def tag(name: str, /, *children: object, **attributes: str) -> Html:
    """In an attribute's name, `_` stands for `-`, or at the end for nothing, as in `class_`."""
    opening = name + "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_text(value)}"'
        for key, value in attributes.items()
    )
    if name in _EMPTY_TAGS:
        return Html(f"<{opening}>")
    content = "".join(one if isinstance(one, Html) else _text(one) for one in children)
    return Html(f"<{opening}>{content}</{name}>")


def table(header: Sequence[str], rows: Sequence[Sequence[object]], most: int | None = None) -> Html:
    body = [tag("tr", *(tag("td", cell) for cell in row)) for row in rows[:most]]
    if len(body) < len(rows):
        more = f"and {len(rows) - len(body):,} more"
        body.append(tag("tr", tag("td", more, colspan=str(len(header)), class_="quiet")))
    return tag("table", tag("tr", *(tag("th", name) for name in header)), *body)


def _text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    return "" if value is None else html.escape(printable(str(value)))
