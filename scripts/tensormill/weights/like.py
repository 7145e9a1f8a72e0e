"""`like`: comparing the converted tensors with the target's, before anything is written."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tensormill.core.errors import UserError
from tensormill.core.phrases import counted, examples
from tensormill.weights.guesses import (
    TensorPair,
    needed_axes,
    pair_by_names,
    pair_by_values,
    rename_rules,
    same_values,
    sample,
    transpose_rules,
)
from tensormill.weights.requests import Rename, Transpose
from tensormill.weights.selection import matches_nothing, matching
from tensormill.weights.tensor import STRING, LazyTensor


@dataclass(frozen=True, kw_only=True)
class TargetWeights:
    origin: str
    tensors: Sequence[LazyTensor]
    allow_missing: Sequence[str]
    in_config: bool  # whether to spell the remedies as config, or as flags


def require_like(
    target: TargetWeights, raw: Sequence[LazyTensor], edited: Sequence[LazyTensor]
) -> list[str]:
    """Return lines that say what was shown. `raw` are the tensors before their edits."""
    target_names = [tensor.name for tensor in target.tensors]
    for pattern in target.allow_missing:
        if not matching(pattern, target_names):
            raise matches_nothing("allow_missing", pattern, target_names, "tensor of the target")
    comparison = _TargetCheck(target, raw, edited)
    faults = list(comparison.faults())
    if faults:
        raise UserError(
            f"the result would not fit {target.origin}, so nothing is written. "
            + comparison.tally(),
            faults,
        )
    written = {tensor.name for tensor in edited}
    for pattern in target.allow_missing:
        found = matching(pattern, target_names)
        if found <= written:  # an old head of the new one's size would be kept by mistake
            raise UserError(
                f"allow_missing: '{pattern}' matches no missing tensor, as the result has "
                f"{examples(sorted(found))}. `exclude` that too, or remove the pattern."
            )
    return list(comparison.remarks())


class _TargetCheck:
    """Pairs our tensors with the target's. A tensor's goal is the name that it should have."""

    def __init__(
        self, target: TargetWeights, raw: Sequence[LazyTensor], edited: Sequence[LazyTensor]
    ) -> None:
        self._target = target
        self._raw = {new.name: old for old, new in zip(raw, edited, strict=True)}
        self._ours = {tensor.name: tensor for tensor in edited if tensor.dtype != STRING}
        self._theirs = {tensor.name: tensor for tensor in target.tensors if tensor.dtype != STRING}
        self._our_samples = {name: sample(tensor) for name, tensor in self._ours.items()}
        self._their_samples = {name: sample(tensor) for name, tensor in self._theirs.items()}

        self._goals = {name: name for name in self._ours if name in self._theirs}
        self._swapped: dict[str, str] = {}  # a name that the target has, with another's values
        self._find_goals()
        self._excused = self._excuses()
        accounted_for = {*self._goals.values(), *self._excused}
        self._missing = [name for name in self._theirs if name not in accounted_for]
        self._extra = [name for name in self._ours if name not in self._goals]

        # From here on, tensors go by their raw names, which are those that `transpose` sees.
        self._pairs = {
            self._raw[name].name: TensorPair(
                raw=self._raw[name],
                axes=self._ours[name].axes,
                target=self._theirs[goal],
                target_sample=self._their_samples[goal],
            )
            for name, goal in self._goals.items()
        }
        self._needs = needed_axes(self._pairs)
        self._wrong = {
            name: need
            for name, need in self._needs.items()
            if need.axes != self._pairs[name].present
        }

    def _find_goals(self) -> None:
        """By values where the target has the same ones, then by shapes and names."""
        theirs = self._untied()
        twins = pair_by_values(
            {name: self._our_samples[name] for name in self._ours if not self._is_equal(name)},
            {name: self._their_samples[name] for name in theirs if not self._is_equal(name)},
        )
        self._swapped = {name: goal for name, goal in twins.items() if name in self._goals}
        by_goal = {goal: name for name, goal in twins.items() if goal not in self._ours}
        self._goals |= {name: goal for goal, name in by_goal.items() if name not in self._goals}
        taken = set(self._goals.values())
        self._goals |= pair_by_names(
            {name: tensor for name, tensor in self._ours.items() if name not in self._goals},
            {name: tensor for name, tensor in theirs.items() if name not in taken},
        )

    def _untied(self) -> dict[str, LazyTensor]:
        """The target's tensors. Of tied ones, those that we have, or else the first."""
        seen = {self._theirs[name].address for name in self._goals}
        kept = {}
        for name, tensor in self._theirs.items():
            if name in self._goals or tensor.address is None or tensor.address not in seen:
                kept[name] = tensor
                seen.add(tensor.address)
        return kept

    def _is_equal(self, name: str) -> bool:
        return same_values(self._our_samples.get(name), self._their_samples.get(name))

    def _excuses(self) -> dict[str, str]:
        """The target's tensors that may be left out, and why."""
        taken = set(self._goals.values())
        addresses = {self._theirs[name].address for name in taken} - {None}
        absent = [name for name in self._theirs if name not in taken]
        excuses = {name: "a counter" for name in absent if name.endswith("num_batches_tracked")}
        for name in absent:
            if self._theirs[name].address in addresses:
                excuses[name] = "tied to another"
        for pattern in self._target.allow_missing:
            excuses |= dict.fromkeys(sorted(matching(pattern, absent)), "as allowed")
        return excuses

    def tally(self) -> str:
        misnamed = [name for name, goal in self._goals.items() if name != goal]
        resized = self._resized()
        counts = {
            "misnamed": len(misnamed) + len(self._swapped),
            "to transpose": len(self._wrong) - len(resized),
            "of another size": len(resized),
            "missing": len(self._missing),
            "extra": len(self._extra),
        }
        phrases = [f"{count:,} {what}" for what, count in counts.items() if count]
        return f"Tensors: {', '.join(phrases)}."

    def faults(self) -> Iterator[str]:
        yield from self._renames()
        yield from self._transposes()
        for name, goal in self._swapped.items():
            yield f"{name} holds the values of the target's {goal}. Correct the rule that names it."
        groups = {
            "of another size. For a new head, use `exclude` and `allow_missing`": [
                f"{pair.target.name}: {_both_shapes(pair)}" for pair in self._resized()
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

    def _resized(self) -> list[TensorPair]:
        return [self._pairs[name] for name, need in self._wrong.items() if need.axes is None]

    def _renames(self) -> Iterator[str]:
        misnamed = sorted(name for name, goal in self._goals.items() if name != goal)
        if not misnamed:
            return
        rules = rename_rules(self._goals, self._raw.keys() - self._goals.keys())
        if rules:
            yield "Add these renames after any others, in this order. They are guesses: check them."
        names = {name: name for name in self._goals}
        for rule, changed in rules:
            example = changed[0]
            before = names[example]
            names |= {name: re.sub(rule.pattern, rule.to, names[name]) for name in changed}
            yield f"  {self._spelled(rule)}"
            yield f"      {_such_as(changed)}{before} -> {names[example]}"
        for name in misnamed:
            if names[name] != self._goals[name]:
                yield f"{name} seems to be the target's {self._goals[name]}. `rename` it."

    def _transposes(self) -> Iterator[str]:
        wrong = {name: need.axes for name, need in self._wrong.items() if need.axes}
        new = {name: axes for name, axes in wrong.items() if not self._pairs[name].axes}
        if new:
            yield "Add these transposes:"
        for rule, names in transpose_rules(new, [tensor.name for tensor in self._raw.values()]):
            yield f"  {self._spelled(rule)}"
            yield f"      {_such_as(names)}{self._why_transposed(names[0])}"
        to_redo = defaultdict(list)
        for name, axes in wrong.items():
            if name not in new:
                to_redo[axes].append(name)
        for axes, names in to_redo.items():
            is_identity = list(axes) == sorted(axes)
            change = "Take away the" if is_identity else f"Give the axes {list(axes)} to the"
            yield f"{change} transpose of {examples(names)}, whether a rule's or the preset's:"
            yield f"      {self._why_transposed(names[0])}"

    def _why_transposed(self, name: str) -> str:
        pair = self._pairs[name]
        evidence = self._wrong[name].evidence
        if evidence == "its values":
            return f"{name} has the target's values, in another order"
        if evidence == "others of its kind" and _shape(pair) == list(pair.target.shape):
            return f"{name} fits either way, but the others of its kind need transposing"
        return f"{name}: {_both_shapes(pair)}"

    def _with_source(self, name: str) -> str:
        line = f"{name} {list(self._ours[name].shape)}"
        raw_name = self._raw[name].name
        return line if raw_name == name else f"{line}, from {raw_name}"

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
        for name, excuse in self._excused.items():
            groups[f"of the target's not written, {excuse}"].append(name)
        for name, tensor in self._ours.items():
            their_dtype = self._theirs[name].dtype
            if their_dtype != tensor.dtype:
                groups[f"{tensor.dtype}, where the target has {their_dtype}"].append(name)
            if self._is_equal(name):
                groups["start with the target's own values"].append(name)
            if not self._needs[self._raw[name].name].evidence:
                groups["would fit transposed too, so their layout is not checked"].append(name)
        for what, names in groups.items():
            yield f"  {len(names):,} {what}: {examples(names, 2)}"


def _shape(pair: TensorPair) -> list[int]:
    return [pair.raw.shape[axis] for axis in pair.present]


def _both_shapes(pair: TensorPair) -> str:
    return f"{_shape(pair)}, where the target has {list(pair.target.shape)}"


def _such_as(names: Sequence[str]) -> str:
    return f"{len(names):,} tensors, such as " if len(names) > 1 else ""


def _yaml(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
