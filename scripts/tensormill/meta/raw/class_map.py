"""map_clsloc.txt, which gives the WordNet id of each of ImageNet32's labels."""

import re

from tensormill.core.errors import UserError
from tensormill.meta.raw.lists import bad_line, numbered_lines
from tensormill.sources.source_files import File

_LINE = re.compile(r"(n[0-9]{8}) ([0-9]{1,4})(?: .*)?")


def read_class_map(file: File) -> list[str]:
    """The WordNet ids, in the devkit's order."""
    ids: dict[int, str] = {}
    seen = set()
    for number, line in numbered_lines(file):
        if not (match := _LINE.fullmatch(line)):
            raise bad_line(file, number, line, "expected a line like 'n02119789 1 kit_fox'")
        if int(match[2]) in ids or match[1] in seen:
            raise bad_line(file, number, line, "this id or label is listed twice")
        ids[int(match[2])] = match[1]
        seen.add(match[1])
    # One missing line would shift every later class in WordNet order.
    if missing := [label for label in range(1, 1001) if label not in ids]:
        raise UserError(f"{file.origin} has no label {missing[0]}. It must list all of 1 to 1000.")
    if len(ids) > 1000:
        raise UserError(f"{file.origin} has labels outside 1 to 1000. Remove them.")
    return [ids[label] for label in sorted(ids)]
