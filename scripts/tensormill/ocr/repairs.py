"""fixed/config.yml, which has every override and repair in it, and the command that trains it."""

import shlex
from pathlib import Path

import yaml

from tensormill.core.atomic import FOLDER_MODE
from tensormill.ocr.config import PaddleConfig
from tensormill.ocr.context import PreflightContext, is_address
from tensormill.ocr.data.check import DataCheck
from tensormill.ocr.data.label_rules import ClassRule
from tensormill.ocr.dictionary import DICTIONARY_KEY, Dictionaries, Dictionary
from tensormill.ocr.document import Document, assign, copied, lookup, networks, texts
from tensormill.ocr.result import FIXED_COMMAND, FIXED_CONFIG, FIXED_DICTIONARY
from tensormill.ocr.splits import batches_of, smaller_batch_repair
from tensormill.ocr.weights.files import CHECKPOINTS, PARAMS, PRETRAINED
from tensormill.ocr.weights.inspection import InspectedWeights

_INPUT_KEYS = {
    "data_dir",
    "label_file_list",
    "character_dict_path",
    "class_path",
    "pretrained_model",
    "checkpoints",
    "pretrained",
}
# PaddleOCR reverses the text that it reads if the dictionary's path has this word in it.
_REVERSING_WORD = "arabic"


def with_absolute_paths(document: Document, root: Path) -> Document:
    """A copy whose inputs are found from any working directory."""
    result = copied(document)
    for key, text in texts(document):
        is_input = _INPUT_KEYS.intersection(key[-2:])  # its value, or an item of its list
        if is_input and text and not is_address(text):
            assign(result, key, str(root / text))
    return result


def write_fixed(
    config: PaddleConfig,
    data: DataCheck,
    weights: list[InspectedWeights],
    context: PreflightContext,
) -> None:
    # Only now, as the checks had to see what training would see.
    for alias in config.missed_aliases:
        alias.holder[alias.key] = alias.value
    document = with_absolute_paths(config.document, context.settings.root)
    _use_fixed_data(document, data, context)
    if data.dictionaries:
        _use_fixed_dictionary(document, data.dictionaries, context)
    _warn_if_newly_reversed(document, context)
    for file in weights:
        _use_weights(document, file, context)
    text = yaml.safe_dump(document, allow_unicode=True, sort_keys=False, width=1000)
    (context.fixed.now / FIXED_CONFIG).write_bytes(text.encode())
    (context.fixed.now / FIXED_COMMAND).write_bytes(_training_script(context).encode())
    (context.fixed.now / FIXED_COMMAND).chmod(FOLDER_MODE)


def _use_fixed_data(document: Document, data: DataCheck, context: PreflightContext) -> None:
    for split, writer in data.scan.writers.items():
        document[split]["dataset"] |= writer.dataset_keys()
        document[split]["dataset"].pop("delimiter", None)
        rule = data.splits[split].rule
        if isinstance(rule, ClassRule):
            document["Global"]["label_list"] = list(map(str, rule.names))
        if split in data.batches and writer.drawn:
            batches = batches_of(document, split, writer.drawn, context.settings.ranks)
            if not batches.per_rank and "sampler" not in document[split]:
                document[split]["loader"]["batch_size_per_card"] = batches.largest_size
                context.findings.repair(smaller_batch_repair(split))


def _use_fixed_dictionary(
    document: Document, dictionaries: Dictionaries, context: PreflightContext
) -> None:
    fixed = dictionaries.fixed
    fixed.write(context.fixed.now / FIXED_DICTIONARY)
    if not fixed.lower_case:  # else the built-in one covers the data, and stays
        _name_dictionary(document, fixed, context)
        document["Global"]["use_space_char"] = fixed.space
        if lookup(document, "Global", "character_type") in ("en", "EN_symbol"):
            document["Global"]["character_type"] = "ch"
            context.findings.repair(
                "Global.character_type is ch, by which 2.0 reads the dictionary"
            )
    for network in networks(document).values():
        if dictionaries.has_ctc_head and isinstance(network.get("Head"), dict):
            network["Head"].pop("out_channels", None)


def _reverses_text(document: Document) -> bool:
    return _REVERSING_WORD in str(lookup(document, *DICTIONARY_KEY))


def _name_dictionary(document: Document, dictionary: Dictionary, context: PreflightContext) -> None:
    name = FIXED_DICTIONARY
    if _reverses_text(context.document):
        name = f"{_REVERSING_WORD}_{name}"
        dictionary.write(context.fixed.now / name)
    assign(document, DICTIONARY_KEY, str(context.fixed.final / name))


def _warn_if_newly_reversed(document: Document, context: PreflightContext) -> None:
    if _reverses_text(document) and not _reverses_text(context.document):
        context.findings.warn(
            "config",
            f"{lookup(document, *DICTIONARY_KEY)} has `{_REVERSING_WORD}` in its path and your own "
            "dictionary does not, so with fixed/config.yml PaddleOCR reverses the text that it "
            "reads. If that is wrong for your labels, move the dictionary to a folder without that "
            "word.",
        )


def _use_weights(document: Document, weights: InspectedWeights, context: PreflightContext) -> None:
    key = weights.source.key
    path = weights.source.path
    if weights.repaired:
        path = context.fixed.final / weights.repaired.name
        if key == CHECKPOINTS:  # the optimiser's state would no longer fit
            assign(document, key, None)
            key = PRETRAINED
            context.findings.repair("the changed checkpoint is a pretrained_model, from epoch 1")
    assign(document, key, str(path).removesuffix(PARAMS))


def _training_script(context: PreflightContext) -> str:
    settings = context.settings
    command = [str(settings.python or "python3")]
    if settings.ranks > 1:
        devices = ",".join(map(str, range(settings.ranks)))
        command += ["-m", "paddle.distributed.launch", "--devices", devices]
    program = (settings.checkout or Path()) / "tools" / "train.py"
    command += [str(program), "-c", str(context.fixed.final / FIXED_CONFIG)]
    where = "" if settings.checkout else " Run it in PaddleOCR's folder."
    return (
        f"#!/bin/sh\n# Trains on the repaired files.{where} It takes -o KEY=VALUE ...\n"
        f'exec {shlex.join(command)} "$@"\n'
    )
