"""fixed/config.yml, which has every override and repair in it, and the command that trains it."""

import shlex
from pathlib import Path

import yaml

from tensormill.core.atomic import FOLDER_MODE
from tensormill.ocr.batches import batches_of, smaller_batches
from tensormill.ocr.characters import DICTIONARY_KEY, Characters
from tensormill.ocr.configs.document import Document, assign, copied, lookup, networks, texts
from tensormill.ocr.configs.load import PaddleConfig
from tensormill.ocr.context import Context
from tensormill.ocr.data.check import DataCheck
from tensormill.ocr.data.label_rules import ClassRule
from tensormill.ocr.dictionary import Dictionary
from tensormill.ocr.paths import is_address
from tensormill.ocr.settings import FIXED_COMMAND, FIXED_CONFIG, FIXED_DICTIONARY
from tensormill.ocr.weights.files import PARAMS
from tensormill.ocr.weights.inspection import Inspected
from tensormill.ocr.weights.sources import CHECKPOINTS, PRETRAINED

_INPUT_KEYS = frozenset(("data_dir", "label_file_list", "character_dict_path", "class_path")) | {
    *("pretrained_model", "checkpoints", "pretrained")
}
_REVERSING = "arabic"


def rooted(document: Document, root: Path) -> Document:
    """A copy whose inputs are found from any working directory."""
    result = copied(document)
    for key, text in texts(document):
        if text and _INPUT_KEYS.intersection(key[-2:]) and not is_address(text):
            assign(result, key, str(root / text))
    return result


def write_fixed(
    config: PaddleConfig, data: DataCheck, weights: list[Inspected], context: Context
) -> None:
    for holder, key, value in config.missed:  # the checks are over
        holder[key] = value
    document = rooted(config.document, context.settings.root)
    _use_fixed_data(document, data, context)
    if data.characters:
        _use_fixed_dictionary(document, data.characters, context)
    _warn_if_newly_reversed(str(lookup(document, *DICTIONARY_KEY)), context)
    for one in weights:
        _use_weights(document, one, context)
    text = yaml.safe_dump(document, allow_unicode=True, sort_keys=False, width=1000)
    (context.fixed.now / FIXED_CONFIG).write_bytes(text.encode())
    (context.fixed.now / FIXED_COMMAND).write_bytes(_script(context).encode())
    (context.fixed.now / FIXED_COMMAND).chmod(FOLDER_MODE)


def _use_fixed_data(document: Document, data: DataCheck, context: Context) -> None:
    for name, writer in data.scan.writers.items():
        document[name]["dataset"] |= writer.dataset_keys()
        document[name]["dataset"].pop("delimiter", None)
        if isinstance(rule := data.datasets[name].rule, ClassRule):
            document["Global"]["label_list"] = list(map(str, rule.names))
        if name in data.batches and writer.drawn:
            batches = batches_of(document, name, writer.drawn, context.settings.ranks)
            if not batches.per_rank and "sampler" not in document[name]:
                document[name]["loader"]["batch_size_per_card"] = batches.largest_size
                context.findings.repair(smaller_batches(name))


def _use_fixed_dictionary(document: Document, characters: Characters, context: Context) -> None:
    characters.fixed.write(context.fixed.now / FIXED_DICTIONARY)
    if not characters.fixed.lower_case:  # else the built-in one covers the data, and stays
        _name_dictionary(document, characters.fixed, context)
        document["Global"]["use_space_char"] = characters.fixed.space
        if lookup(document, "Global", "character_type") in ("en", "EN_symbol"):
            document["Global"]["character_type"] = "ch"
            context.findings.repair(
                "Global.character_type is ch, by which 2.0 reads the dictionary"
            )
    for network in networks(document).values():
        if characters.has_ctc_head and isinstance(network.get("Head"), dict):
            network["Head"].pop("out_channels", None)


def _name_dictionary(document: Document, dictionary: Dictionary, context: Context) -> None:
    """PaddleOCR reverses the text that it reads if the dictionary's path has `arabic` in it."""
    name = FIXED_DICTIONARY
    if _REVERSING in str(lookup(context.document, *DICTIONARY_KEY)):
        name = f"{_REVERSING}_{name}"
        dictionary.write(context.fixed.now / name)
    assign(document, DICTIONARY_KEY, str(context.fixed.final / name))


def _warn_if_newly_reversed(path: str, context: Context) -> None:
    if _REVERSING in path and _REVERSING not in str(lookup(context.document, *DICTIONARY_KEY)):
        context.findings.warn(
            "config",
            f"{path} has `{_REVERSING}` in its path and your own dictionary does not, so with "
            "fixed/config.yml PaddleOCR reverses the text that it reads. If that is wrong for "
            "your labels, move the dictionary to a folder without that word.",
        )


def _use_weights(document: Document, one: Inspected, context: Context) -> None:
    key, path = one.source.key, one.source.path
    if one.repaired:
        path = context.fixed.final / one.repaired.name
        if key == CHECKPOINTS:  # the optimiser's state would no longer fit
            assign(document, key, None)
            key = PRETRAINED
            context.findings.repair("the changed checkpoint is a pretrained_model, from epoch 1")
    assign(document, key, str(path).removesuffix(PARAMS))


def _script(context: Context) -> str:
    settings = context.settings
    devices = ",".join(map(str, range(settings.ranks)))
    launcher = ["-m", "paddle.distributed.launch", "--devices", devices] * (settings.ranks > 1)
    program = (settings.checkout or Path()) / "tools" / "train.py"
    python = str(settings.python or "python3")
    command = [python, *launcher, str(program), "-c", str(context.fixed.final / FIXED_CONFIG)]
    where = "" if settings.checkout else " Run it in PaddleOCR's folder."
    return (
        f"#!/bin/sh\n# Trains on the repaired files.{where} It takes -o KEY=VALUE ...\n"
        f'exec {shlex.join(command)} "$@"\n'
    )
