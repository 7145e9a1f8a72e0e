"""A few `rename` rules that give misnamed tensors the target's names, and change no other."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from itertools import takewhile

from tensormill.weights.options import Rename

_MOST_RULES = 100
_TOKEN = re.compile(r"[./:]|[^./:]+")


def rename_rules(goals: Mapping[str, str], others: set[str]) -> list[tuple[Rename, list[str]]]:
    """Each with the tensors that it changes. `goals` holds the rightly named tensors too.

    `others` have no place in the target, so they only need to stay apart.
    """
    names = {name: name for name in (*goals, *others)}
    rules: list[tuple[Rename, list[str]]] = []

    def take(rule: Rename, test: Callable[[str, str], bool], least: int = 1) -> bool:
        """If each name that it changes passes the test, given its goal."""
        after = {key: re.sub(rule.pattern, rule.to, name) for key, name in names.items()}
        changed = [key for key in goals if after[key] != names[key]]
        is_safe = all(names[key] != goals[key] and test(after[key], goals[key]) for key in changed)
        if len(changed) < least or not is_safe or len(set(after.values())) < len(after):
            return False
        names.update(after)
        rules.append((rule, changed))
        return True

    # Separators and last words first, so that the rest can be mended a whole layer at a time.
    wanted = "".join(goals.values())
    for old, new in ("/.", "./"):
        if old not in wanted and new in wanted:
            take(Rename(re.escape(old), new), lambda *_: True, least=2)
    leaves = Counter((_leaf(names[key]), _leaf(goal)) for key, goal in goals.items())
    for (old, new), count in leaves.most_common(_MOST_RULES):
        if old != new and count > 1:
            take(_rule(old, new, end="$"), lambda name, goal: _leaf(name) == _leaf(goal), least=2)
    for key, goal in goals.items():
        if len(rules) < _MOST_RULES:
            any(take(rule, str.__eq__) for rule in _candidates(names[key], goal))
    return rules


def _leaf(name: str) -> str:
    return re.split(r"(?=[./])", name)[-1]


def _candidates(name: str, goal: str) -> Iterator[Rename]:
    """From the part that differs, for any layer's number, to this one name."""
    if name == goal:
        return
    old, new = _TOKEN.findall(name), _TOKEN.findall(goal)
    tail = _shared_start(old[::-1], new[::-1])
    head = _shared_start(old[: len(old) - tail], new[: len(new) - tail])
    for first in (max(head - 1, 0), 0):
        for kept in (tail, max(tail - 1, 0), 0):
            part, to = ("".join(tokens[first : len(tokens) - kept]) for tokens in (old, new))
            yield _rule(part, to, start="" if first else "^", end="" if kept else "$")
    yield Rename(f"^{re.escape(name)}$", goal.replace("\\", r"\\"))


def _shared_start(first: list[str], second: list[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, first, second)))


def _rule(old: str, new: str, start: str = "", end: str = "") -> Rename:
    """Numbers that both have, in the same order, become groups."""
    pieces, to = re.split(r"(\d+)", old), re.split(r"(\d+)", new.replace("\\", r"\\"))
    pieces[::2] = map(re.escape, pieces[::2])
    group, place = 0, -1
    for index in range(1, len(pieces), 2):
        later = [n for n in range(place + 2, len(to), 2) if to[n] == pieces[index]]
        if later and group < 9:
            group, place = group + 1, later[0]
            pieces[index], to[place] = r"(\d+)", rf"\{group}"
    return Rename(start + "".join(pieces) + end, "".join(to))
