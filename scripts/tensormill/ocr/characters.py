"""The three dictionaries of a preflight: the config's, the one in fixed/, and the weights' own."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tensormill.core.phrases import counted, examples
from tensormill.core.tables import write_table
from tensormill.ocr.configs.document import (
    lookup,
    main_network,
    optional,
)
from tensormill.ocr.context import Context
from tensormill.ocr.dictionary import BUILT_IN, Dictionary, read_dictionary, report_flaws
from tensormill.ocr.findings import Findings
from tensormill.ocr.settings import Settings
from tensormill.sources.location import require_existing

DICTIONARY_KEY = ("Global", "character_dict_path")


@dataclass(frozen=True)
class Characters:
    given: Dictionary  # where the config's cannot be read, the fixed one stands in
    fixed: Dictionary
    classes: int  # of the model
    has_ctc_head: bool
    named_original: Dictionary | None
    is_given_real: bool

    def original(self, classes: int, findings: Findings) -> Dictionary | None:
        """The dictionary of weights with that many classes, if it is known."""
        if named := self.named_original:
            choices = [named, replace(named, space=not named.space)]
        else:
            choices = [self.given] * self.is_given_real
        choices += [replace(one, lines=tuple(filter(None, one.lines))) for one in choices]
        found = next((one.cleaned() for one in choices if len(one.classes) == classes), None)
        if named and not found:
            findings.error(
                "weights",
                f"pretrained_dict has {counted(len(named.lines), 'line')}, which cannot give the "
                f"weights' {classes:,} classes. Name the dictionary that they were trained with.",
            )
        return found


def config_dictionary(context: Context) -> Dictionary:
    document, locator = context.document, context.locator
    if (written := optional(document, str, *DICTIONARY_KEY)) is None:
        return BUILT_IN
    path = locator.find("data", ".".join(DICTIONARY_KEY), written)
    dictionary = read_dictionary(path, bool(lookup(document, "Global", "use_space_char")))
    report_flaws(dictionary, locator.shown(path), context.findings)
    return dictionary


def characters_of(
    given: Dictionary | None, in_labels: set[str], context: Context
) -> Characters | None:
    """None if neither a dictionary nor a label could be read."""
    if given is None and not in_labels:
        return None
    document, settings, findings = context.document, context.settings, context.findings
    space = bool(lookup(document, "Global", "use_space_char"))
    fixed = (given or Dictionary((), space)).covering(in_labels)
    _announce(given, fixed, space, findings)
    named = None
    if settings.pretrained_dict:
        with findings.catching("weights"):
            require_existing(settings.pretrained_dict)
            named = read_dictionary(context.locator.note(settings.pretrained_dict), space)
    head = lookup(main_network(document), "Head") or {}
    explicit = lookup(head, "out_channels") if given else None
    classes = _classes(explicit, given or fixed, settings, findings)
    has_ctc_head = lookup(head, "name") in ("CTCHead", "MultiHead")
    return Characters(given or fixed, fixed, classes, has_ctc_head, named, given is not None)


def describe(
    characters: Characters, counts: dict[str, Counter[str]], table: Path
) -> dict[str, Any]:
    """Write each character's count, and return the part of report.json that sums them up."""
    train, evaluation = (counts.get(split, Counter()) for split in ("Train", "Eval"))
    known = characters.given.index if characters.is_given_real else {}
    every = dict.fromkeys([*known, *sorted(train + evaluation)])
    write_table(
        table,
        ("character", "code", "class", "train", "eval"),
        (
            (
                one,
                " ".join(f"U+{ord(c):04X}" for c in one),
                known.get(one),
                train[one],
                evaluation[one],
            )
            for one in every
        ),
    )
    return {
        "classes": characters.classes if characters.is_given_real else None,
        "classes_once_fixed": len(characters.fixed.classes),
        "unknown": {c: n for c, n in (train + evaluation).most_common() if c not in known},
        "never_in_train": sum(one not in train for one in known),
        "only_in_eval": sorted(evaluation.keys() - train.keys()),
    }


def _announce(given: Dictionary | None, fixed: Dictionary, space: bool, findings: Findings) -> None:
    if given is None:
        findings.repair(
            f"a new dictionary of the labels' {counted(len(fixed.lines), 'character')} stands in "
            "for the config's, in another order than any pretrained weights'"
        )
    elif new := [repr(c) for c in sorted(fixed.index.keys() - given.cleaned().index.keys())]:
        findings.repair(
            f"the dictionary gains {counted(len(new), 'character')}: {examples(new, 8)}"
        )
    if given and given.lower_case and not fixed.lower_case:
        findings.repair("a file replaces the built-in dictionary, and the labels are in lower case")
    if fixed.space != space and not fixed.lower_case:
        findings.repair(f"Global.use_space_char is {str(fixed.space).lower()}")


def _classes(explicit: Any, dictionary: Dictionary, settings: Settings, findings: Findings) -> int:
    classes = len(dictionary.classes)
    if type(explicit) is not int or explicit == classes:
        return classes
    message = f"Head.out_channels is {explicit:,}, and the dictionary gives {classes:,} classes."
    repair = "Head.out_channels is left to the dictionary"
    if explicit < classes and not settings.checkout:
        findings.error("config", f"{message} A head of that size cannot take every label.", repair)
    else:
        findings.warn("config", f"{message} tools/train.py goes by the dictionary.", repair)
    return classes if settings.checkout else max(explicit, classes)
