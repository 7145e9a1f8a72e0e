"""Comparing the converted tensors with the target's, before anything is written."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tensormill.core.console import say
from tensormill.core.errors import UserError
from tensormill.core.phrases import counted, examples
from tensormill.weights.like.pairing import paired
from tensormill.weights.like.renames import rename_rules
from tensormill.weights.like.samples import same, sample, twins
from tensormill.weights.like.transposes import Need, Pair, needs, transpose_rules
from tensormill.weights.options import Rename, Transpose
from tensormill.weights.selection import matching
from tensormill.weights.tensor import STRING, Tensor


@dataclass(frozen=True)
class Target:
    origin: str
    tensors: Sequence[Tensor]
    allow_missing: Sequence[str]
    in_config: bool  # whether to spell the remedies as config, or as flags


def require_like(target: Target, raw: Sequence[Tensor], edited: Sequence[Tensor]) -> list[str]:
    """Return lines that say what was shown. `raw` are the tensors before their edits."""
    comparison = _Comparison(target, raw, edited)
    if faults := list(comparison.faults()):
        raise UserError(
            f"the result would not fit {target.origin}, so nothing is written. "
            + comparison.tally(),
            faults,
        )
    return list(comparison.remarks())


class _Comparison:
    def __init__(self, target: Target, raw: Sequence[Tensor], edited: Sequence[Tensor]) -> None:
        self._target = target
        self._raw = {new.name: old for old, new in zip(raw, edited, strict=True)}
        self._ours = ours = {one.name: one for one in edited if one.dtype != STRING}
        self._theirs = theirs = {one.name: one for one in target.tensors if one.dtype != STRING}
        self._our_samples = {name: sample(one) for name, one in ours.items()}
        self._their_samples = {name: sample(one) for name, one in theirs.items()}
        self._goals = {name: name for name in ours if name in theirs}
        self._pair_off()
        self._absent = self._excused()
        taken = {*self._goals.values(), *self._absent}
        self._missing = [name for name in theirs if name not in taken]
        self._extra = [name for name in ours if name not in self._goals]
        self._pairs = {
            self._raw[name].name: Pair(
                self._raw[name], ours[name].axes, theirs[goal], self._their_samples[goal]
            )
            for name, goal in self._goals.items()
        }
        self._needs = needs(self._pairs)
        self._wrong = {
            name: need
            for name, need in self._needs.items()
            if need.axes != self._pairs[name].present
        }

    def _pair_off(self) -> None:
        """By values where the target has the same ones, then by shapes and names."""
        unlike = [n for n in self._ours if not self._is_equal(n)]
        theirs = self._untied()
        free = {n: self._their_samples[n] for n in theirs if not self._is_equal(n)}
        found = twins({name: self._our_samples[name] for name in unlike}, free)
        self._swapped = {name: goal for name, goal in found.items() if name in self._goals}
        by_goal = {goal: name for name, goal in found.items() if goal not in self._ours}
        self._goals |= {name: goal for goal, name in by_goal.items() if name not in self._goals}
        taken = set(self._goals.values())
        self._goals |= paired(
            {name: one for name, one in self._ours.items() if name not in self._goals},
            {name: one for name, one in theirs.items() if name not in taken},
        )

    def _untied(self) -> dict[str, Tensor]:
        """The target's tensors. Of tied ones, those that we have, or else the first."""
        seen, kept = {self._theirs[name].place for name in self._goals}, {}
        for name, one in self._theirs.items():
            if name in self._goals or one.place is None or one.place not in seen:
                kept[name] = one
                seen.add(one.place)
        return kept

    def _is_equal(self, name: str) -> bool:
        return same(self._our_samples.get(name), self._their_samples.get(name))

    def _excused(self) -> dict[str, str]:
        """The target's tensors that may be left out, and why."""
        taken = set(self._goals.values())
        places = {self._theirs[name].place for name in taken} - {None}
        absent = [name for name in self._theirs if name not in taken]
        excused = {n: "a counter" for n in absent if n.endswith("num_batches_tracked")}
        excused |= {n: "tied to another" for n in absent if self._theirs[n].place in places}
        for pattern in self._target.allow_missing:
            if not (found := matching(pattern, absent)):
                say(f"allow_missing: '{pattern}' matches no missing tensor.")
            excused |= dict.fromkeys(sorted(found), "as allowed")
        return excused

    def tally(self) -> str:
        counts = {
            "misnamed": sum(name != goal for name, goal in self._goals.items())
            + len(self._swapped),
            "to transpose": sum(need.axes is not None for need in self._wrong.values()),
            "of another size": sum(need.axes is None for need in self._wrong.values()),
            "missing": len(self._missing),
            "extra": len(self._extra),
        }
        return f"Tensors: {', '.join(f'{n:,} {what}' for what, n in counts.items() if n)}."

    def faults(self) -> Iterator[str]:
        yield from self._renames()
        yield from self._transposes()
        for name, goal in self._swapped.items():
            yield f"{name} holds the values of the target's {goal}. Correct the rule that names it."
        resized = [self._pairs[name] for name, need in self._wrong.items() if need.axes is None]
        groups = {
            "of another size. For a new head, use `exclude` and `allow_missing`": [
                f"{one.target.name}: {self._shapes(one)}" for one in resized
            ],
            "missing. Check what was left out, or list them in `allow_missing`": [
                f"{name} {list(self._theirs[name].shape)}" for name in self._missing
            ],
            "extra. `rename` or `exclude` them": [self._with_source(name) for name in self._extra],
        }
        for what, lines in groups.items():
            if lines:
                yield f"{len(lines):,} {what}:"
                yield from (f"  {line}" for line in lines)

    def _renames(self) -> Iterator[str]:
        left = {name for name, goal in self._goals.items() if name != goal}
        rules = rename_rules(self._goals, self._raw.keys() - self._goals.keys()) if left else []
        if rules:
            yield "Add these renames after any others, in this order. They are guesses: check them."
        names = {name: name for name in self._goals}
        for rule, changed in rules:
            before = names[changed[0]]
            names |= {name: re.sub(rule.pattern, rule.to, names[name]) for name in changed}
            yield f"  {self._spelled(rule)}"
            yield f"      {_some(changed)}{before} -> {names[changed[0]]}"
        for name in sorted(left):
            if names[name] != self._goals[name]:
                yield f"{name} seems to be the target's {self._goals[name]}. `rename` it."

    def _transposes(self) -> Iterator[str]:
        wrong = {name: need.axes for name, need in self._wrong.items() if need.axes}
        new = {name: axes for name, axes in wrong.items() if not self._pairs[name].axes}
        if new:
            yield "Add these transposes:"
        for rule, found in transpose_rules(new, [one.name for one in self._raw.values()]):
            yield f"  {self._spelled(rule)}"
            yield f"      {_some(found)}{self._why(found[0], self._wrong[found[0]])}"
        redone = defaultdict(list)
        for name, axes in wrong.items():
            if name not in new:
                redone[axes].append(name)
        for axes, found in redone.items():
            is_none = list(axes) == sorted(axes)
            change = "Take away the" if is_none else f"Give the axes {list(axes)} to the"
            yield f"{change} transpose of {examples(found)}, whether a rule's or the preset's:"
            yield f"      {self._why(found[0], self._wrong[found[0]])}"

    def _why(self, name: str, need: Need) -> str:
        pair = self._pairs[name]
        if need.evidence == "its values":
            return f"{name} has the target's values, in another order"
        if need.evidence == "others of its kind" and _shape(pair) == list(pair.target.shape):
            return f"{name} fits either way, but the others of its kind need transposing"
        return f"{name}: {self._shapes(pair)}"

    @staticmethod
    def _shapes(pair: Pair) -> str:
        return f"{_shape(pair)}, where the target has {list(pair.target.shape)}"

    def _with_source(self, name: str) -> str:
        raw = self._raw[name].name
        return f"{name} {list(self._ours[name].shape)}" + (f", from {raw}" if raw != name else "")

    def _spelled(self, rule: Rename | Transpose) -> str:
        if isinstance(rule, Rename):
            if self._target.in_config:
                return f"- {{pattern: {_yaml(rule.pattern)}, to: {_yaml(rule.to)}}}"
            return shlex.join(["--rename", rule.pattern, rule.to])
        if self._target.in_config:
            return f"- {{match: {_yaml(rule.match)}, axes: {list(rule.axes)}}}"
        axes = "" if tuple(rule.axes) == (1, 0) else "=" + ",".join(map(str, rule.axes))
        return shlex.join(["--transpose", rule.match + axes])

    def remarks(self) -> Iterator[str]:
        yield f"  fits {self._target.origin}: {counted(len(self._goals), 'name')} and shapes agree"
        groups = defaultdict(list)
        for name, why in self._absent.items():
            groups[f"of the target's not written, {why}"].append(name)
        for name, ours in self._ours.items():
            if (theirs := self._theirs[name].dtype) != ours.dtype:
                groups[f"{ours.dtype}, where the target has {theirs}"].append(name)
            if self._is_equal(name):
                groups["start with the target's own values"].append(name)
            if not self._needs[self._raw[name].name].evidence:
                groups["would fit transposed too, so their layout is not checked"].append(name)
        yield from (f"  {len(v):,} {what}: {examples(v, 2)}" for what, v in groups.items())


def _shape(pair: Pair) -> list[int]:
    return [pair.raw.shape[axis] for axis in pair.present]


def _some(names: Sequence[str]) -> str:
    return f"{len(names):,} tensors, such as " if len(names) > 1 else ""


def _yaml(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
