"""Which of a device's files each entry of `signature` or `shapes` is about."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tensormill.core.errors import UserError
from tensormill.core.phrases import counted, examples
from tensormill.fields import LongLocation
from tensormill.scoring.model_files import MODEL_SUFFIXES, read_model_file
from tensormill.scoring.model_files.staged import model_path
from tensormill.scoring.outputs import OutputsRecord
from tensormill.scoring.runners.descriptions import read_description
from tensormill.scoring.signature import OutputSignature, plain_name
from tensormill.sources.staged import Staged


def with_signature_file(
    record: OutputsRecord, staged: Path, location: LongLocation
) -> OutputsRecord:
    """With all the outputs that the file describes, and what else a model's file says."""
    origin = Staged.read(staged).origin
    path = model_path(staged, location.inside, *MODEL_SUFFIXES, ".json")
    if path.suffix.lower() not in MODEL_SUFFIXES:
        return replace(record, signature=read_description(path, origin))
    model = read_model_file(path, origin)
    return replace(record, signature=model.device_signature, model=model.facts, head=model.head)


def matched_outputs(
    record: OutputsRecord, found: Sequence[str], outputs: Sequence[OutputSignature], is_file: bool
) -> dict[str, OutputSignature]:
    """By the runner's names. `found` has them all, and `record.names` those that are scored.

    A file must describe every output that is scored, and a user only outputs that there are.
    """
    if not outputs:
        return {}
    by_name = {plain_name(output.name): output for output in outputs}
    named = {name: by_name[plain_name(name)] for name in found if plain_name(name) in by_name}
    are_numbered = all(name.isdecimal() for name in found)
    if len(set(named.values())) == len(outputs) or (is_file and named.keys() >= set(record.names)):
        matched = named
    elif len(found) == len(outputs) and (are_numbered or len(found) == 1):
        matched = dict(zip(found, outputs, strict=True))
    elif are_numbered and is_file and max(map(int, found)) < len(outputs):
        matched = {name: outputs[int(name)] for name in found}  # the device kept only some
    elif are_numbered and not is_file and len(record.names) == len(outputs):
        matched = dict(zip(record.names, outputs, strict=True))
    else:
        raise UserError(
            f"{record.origin} has {counted(len(found), 'output')} ({examples(found, 9)}), but "
            f"`signature` describes {examples([output.name for output in outputs], 9)}. "
            "Describe the device's model, or type in a `signature` with the device's names."
        )
    return {name: matched[name] for name in record.names if name in matched}


def with_shapes(
    record: OutputsRecord,
    outputs: Sequence[OutputSignature],
    shapes: Sequence[str] | Mapping[str, str],
) -> list[OutputSignature]:
    """`shapes` fills in what a typed `signature` leaves out."""
    names = record.names
    if isinstance(shapes, Mapping):
        by_name = {plain_name(name): text for name, text in shapes.items()}
        is_complete = by_name.keys() == set(map(plain_name, names))
        shapes = [by_name[plain_name(name)] for name in names] if is_complete else []
    if len(shapes) != len(names):
        raise UserError(
            f"{record.origin} has the outputs {', '.join(names)}. Give `shapes` for those, "
            "or choose among them with `output`."
        )
    filled = []
    for output, text in zip(outputs, shapes, strict=True):
        dtype, _, sides = text.rpartition(" ")
        shape = output.shape or tuple(map(int, sides.split("x")))
        filled.append(output.changed(shape=shape, dtype=output.dtype or dtype or None))
    return filled
