"""The text file called `checkpoint`, in which TensorFlow notes its latest save."""

import re
from pathlib import Path

from tensormill.core.errors import UserError
from tensormill.core.text import read_text

STATE_FILE = "checkpoint"
_MOST_BYTES = 10_000_000
_LATEST = re.compile(
    r"(?m)^[^\S\n]*model_checkpoint_path[^\S\n]*[:\uff1a][^\S\n]*"
    r"""(?:"((?:\\.|[^"\\\n])*+)"|'((?:\\.|[^'\\\n])*+)'|\u201c([^\u201d\n]*+)\u201d|(\S+))"""
)
_ESCAPE = re.compile(rb"""\\(?:([23][0-7]{2})|([\\"']))""")


def latest_in(path: Path) -> list[str]:
    """The parts of the prefix that it names."""
    named = {"".join(forms) for forms in _LATEST.findall(read_text(path, _MOST_BYTES))}
    if len(named) != 1:
        count = "more than one" if named else "no"
        raise UserError(f"{path} has {count} model_checkpoint_path line.")
    text = named.pop()
    # Only what TensorFlow itself escapes in a path: after an edit, `\n` may start a folder's name.
    plain = _ESCAPE.sub(lambda one: one[2] or bytes([int(one[1], 8)]), text.encode())
    try:
        text = plain.decode()
    except UnicodeDecodeError:
        text = plain.decode(errors="surrogateescape") if "\\\\" in text or "/" in text else text
    return [part for part in re.split(r"[/\\]", text.strip()) if part not in ("", ".")]
