"""A recogniser's dictionaries: the config's, the one in fixed/, and the weights' own."""

import string
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from tensormill.core.errors import UserError
from tensormill.core.phrases import byte_size, counted, examples
from tensormill.core.tables import write_table
from tensormill.core.text import is_utf8, read_text
from tensormill.ocr.context import Findings, PreflightContext
from tensormill.ocr.document import dotted, lookup, main_network, optional
from tensormill.sources.location import require_existing

MAX_BYTES = 10_000_000
DICTIONARY_KEY = ("Global", "character_dict_path")


@dataclass(frozen=True)
class Dictionary:
    """Class 0 is CTC's blank. Then come the lines, and then perhaps a space."""

    lines: tuple[str, ...]
    space: bool
    lower_case: bool = False  # labels are lower-cased first
    is_utf8: bool = True

    @cached_property
    def classes(self) -> tuple[str, ...]:
        if self.space:
            return ("", *self.lines, " ")
        return ("", *self.lines)

    @cached_property
    def index(self) -> dict[str, int]:
        """Each character's class. Of a repeated character, the encoder takes the last."""
        return {entry: index for index, entry in enumerate(self.classes[1:], 1)}

    def cleaned(self) -> "Dictionary":
        """Without a byte-order mark or stray spaces. Every class keeps its number."""
        unmarked = (line.replace("\ufeff", "") for line in self.lines)
        lines = tuple(line.strip(" \t") or line for line in unmarked)
        return replace(self, lines=lines, is_utf8=True)

    def without_blank_lines(self) -> "Dictionary":
        return replace(self, lines=tuple(line for line in self.lines if line))

    def covering(self, characters: Iterable[str]) -> "Dictionary":
        """New characters come last, so that the old ones keep their classes."""
        clean = self.cleaned()
        new = set(characters) - clean.index.keys()
        if not new:
            return clean
        lines = clean.lines + tuple(sorted(new - {" "}))
        return Dictionary(lines, space=self.space or " " in new)

    def write(self, path: Path) -> None:
        path.write_bytes("".join(f"{line}\n" for line in self.lines).encode())


BUILT_IN = Dictionary(tuple(string.digits + string.ascii_lowercase), space=False, lower_case=True)


@dataclass(frozen=True, kw_only=True)
class Dictionaries:
    given: Dictionary  # where the config's cannot be read, the fixed one stands in
    is_given_real: bool
    fixed: Dictionary
    pretrained: Dictionary | None  # the setting pretrained_dict
    classes: int  # of the model
    has_ctc_head: bool

    def of_weights(self, classes: int, findings: Findings) -> Dictionary | None:
        """The dictionary of weights with that many classes, if it is known."""
        choices = []
        if self.pretrained:
            choices = [self.pretrained, replace(self.pretrained, space=not self.pretrained.space)]
        elif self.is_given_real:
            choices = [self.given]
        choices += [choice.without_blank_lines() for choice in choices]
        for choice in choices:
            if len(choice.classes) == classes:
                return choice.cleaned()
        if self.pretrained:
            findings.error(
                "weights",
                f"pretrained_dict has {counted(len(self.pretrained.lines), 'line')}, which cannot "
                f"give the weights' {classes:,} classes. Name the dictionary that they were "
                "trained with.",
            )
        return None


@dataclass(frozen=True, kw_only=True)
class DictionaryReport:
    classes: int | None
    classes_once_fixed: int
    unknown: dict[str, int]  # how often each occurs
    never_in_train: int
    only_in_eval: list[str]


def read_dictionary(path: Path, space: bool) -> Dictionary:
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is over {byte_size(MAX_BYTES)}. Check that it is a dictionary.")
    data = path.read_bytes()
    text = data.decode() if is_utf8(data) else read_text(path, MAX_BYTES)
    lines = text.removesuffix("\n").split("\n") if text else []
    return Dictionary(tuple(line.strip("\r") for line in lines), space, is_utf8=is_utf8(data))


def config_dictionary(context: PreflightContext) -> Dictionary:
    written = optional(context.document, str, *DICTIONARY_KEY)
    if written is None:
        return BUILT_IN
    path = context.locator.find("data", dotted(DICTIONARY_KEY), written)
    dictionary = read_dictionary(path, _uses_space(context))
    _report_flaws(dictionary, context.locator.shown(path), context.findings)
    return dictionary


def _uses_space(context: PreflightContext) -> bool:
    return bool(lookup(context.document, "Global", "use_space_char"))


def _report_flaws(dictionary: Dictionary, name: str, findings: Findings) -> None:
    if not dictionary.is_utf8:
        message = f"{name} is not in UTF-8, so training cannot read it."
        findings.error("data", message, "the dictionary is saved as UTF-8")
    clean_lines = dictionary.cleaned().lines
    pairs = zip(dictionary.lines, clean_lines, strict=True)
    spoilt = [ascii(line) for line, clean in pairs if line != clean]
    if spoilt:
        findings.warn(
            "data",
            f"{name} has a byte-order mark or a space beside a character, which then matches no "
            f"label: {examples(spoilt)}.",
            "the dictionary has no byte-order mark or stray spaces",
        )
    unusable = [str(number) for number, line in enumerate(clean_lines, 1) if len(line) != 1]
    if unusable:
        findings.warn(
            "data",
            f"{name} has {counted(len(unusable), 'line')} of no character or of several. Each is a "
            f"class that no label can use: line {examples(unusable)}.",
        )
    # Only the lines count: PaddleOCR's own en_dict.txt ends in a space, yet takes use_space_char.
    counts = Counter(clean_lines)
    repeated = [repr(line) for line, times in counts.items() if times > 1 and len(line) == 1]
    if repeated:
        findings.warn("data", f"{name} repeats {examples(repeated)}; labels use the last of each.")


def dictionaries_of(
    given: Dictionary | None, in_labels: set[str], context: PreflightContext
) -> Dictionaries | None:
    """None if neither a dictionary nor a label could be read."""
    if given is None and not in_labels:
        return None
    space = _uses_space(context)
    fixed = (given or Dictionary((), space)).covering(in_labels)
    _report_repairs(given, fixed, space, context.findings)
    pretrained = None
    pretrained_path = context.settings.pretrained_dict
    if pretrained_path:
        with context.findings.catching("weights"):
            require_existing(pretrained_path)
            pretrained = read_dictionary(context.locator.note(pretrained_path), space)
    head = lookup(main_network(context.document), "Head")
    out_channels = lookup(head, "out_channels") if given else None
    return Dictionaries(
        given=given or fixed,
        is_given_real=given is not None,
        fixed=fixed,
        pretrained=pretrained,
        classes=_model_classes(out_channels, given or fixed, context),
        has_ctc_head=lookup(head, "name") in ("CTCHead", "MultiHead"),
    )


def _report_repairs(
    given: Dictionary | None, fixed: Dictionary, space: bool, findings: Findings
) -> None:
    if given is None:
        findings.repair(
            f"a new dictionary of the labels' {counted(len(fixed.lines), 'character')} stands in "
            "for the config's, in another order than any pretrained weights'"
        )
    else:
        new = [repr(char) for char in sorted(fixed.index.keys() - given.cleaned().index.keys())]
        if new:
            findings.repair(
                f"the dictionary gains {counted(len(new), 'character')}: {examples(new, 8)}"
            )
    if given and given.lower_case and not fixed.lower_case:
        findings.repair("a file replaces the built-in dictionary, and the labels are in lower case")
    if fixed.space != space and not fixed.lower_case:
        findings.repair(f"Global.use_space_char is {str(fixed.space).lower()}")


def _model_classes(out_channels: Any, dictionary: Dictionary, context: PreflightContext) -> int:
    classes = len(dictionary.classes)
    if type(out_channels) is not int or out_channels == classes:
        return classes
    message = (
        f"Head.out_channels is {out_channels:,}, and the dictionary gives {classes:,} classes."
    )
    repair = "Head.out_channels is left to the dictionary"
    has_checkout = context.settings.checkout is not None
    if out_channels < classes and not has_checkout:
        message += " A head of that size cannot take every label."
        context.findings.error("config", message, repair)
    else:
        message += " tools/train.py goes by the dictionary."
        context.findings.warn("config", message, repair)
    return classes if has_checkout else max(out_channels, classes)


def report_characters(
    dictionaries: Dictionaries, in_train: Counter[str], in_eval: Counter[str], table: Path
) -> DictionaryReport:
    """Write each character's class and counts to `table`, and sum them up."""
    known = dictionaries.given.index if dictionaries.is_given_real else {}
    in_labels = in_train + in_eval
    rows = []
    for entry in dict.fromkeys(list(known) + sorted(in_labels)):
        code = " ".join(f"U+{ord(char):04X}" for char in entry)
        rows.append((entry, code, known.get(entry), in_train[entry], in_eval[entry]))
    write_table(table, ("character", "code", "class", "train", "eval"), rows)
    return DictionaryReport(
        classes=dictionaries.classes if dictionaries.is_given_real else None,
        classes_once_fixed=len(dictionaries.fixed.classes),
        unknown={char: times for char, times in in_labels.most_common() if char not in known},
        never_in_train=len(known.keys() - in_train.keys()),
        only_in_eval=sorted(in_eval.keys() - in_train.keys()),
    )
