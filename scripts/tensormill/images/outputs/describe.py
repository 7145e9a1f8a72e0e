"""Writing everything in a result folder but the tensors. None of it needs an image decoded."""

from collections.abc import Mapping
from typing import Any

from tensormill.core.console import say
from tensormill.core.digests import file_digest
from tensormill.core.manifest import Manifest
from tensormill.core.natural import natural_key
from tensormill.core.records import read_json
from tensormill.core.verify import files_in
from tensormill.images import result_files as files
from tensormill.images.outputs import runner_lists as lists
from tensormill.images.outputs.calibration import write_calibration
from tensormill.images.outputs.copies import write_jpgs, write_npy
from tensormill.images.outputs.exported import Export
from tensormill.images.outputs.list_paths import ListPaths
from tensormill.images.outputs.summary import Summary
from tensormill.images.outputs.tables import write_tables
from tensormill.images.outputs.totals import Totals
from tensormill.images.target import RECIPE
from tensormill.recipes.steps import Aipp, find
from tensormill.sources.staged import Staged, data_root


def describe(
    export: Export, settings: Mapping[str, Any], fingerprint: str | None = None
) -> list[str]:
    """Returns the account to show. `settings` are the dataset's, and the recipe's name."""
    result, kind = export.result, export.kind
    files.require_only_our_files(result)
    files.remove_descriptions(result)
    paths = ListPaths(export.home, settings["info_prefix"])
    _write_asked_for(export, paths, settings)  # first, since these can be refused
    totals = Totals(export)
    _write_lists(export, paths)
    write_tables(export, totals)

    summary = Summary(export.listing, export.labelling, totals)
    recipe = read_json(export.gathered / RECIPE)
    shape = kind.shape(kind.size) if kind.size else None
    tensor = {"dtype": kind.dtype, "shape": shape, "layout": kind.order, "color": kind.color}
    Manifest(
        stage="images",
        fingerprint=fingerprint,
        settings={**settings, "steps": recipe["steps"]},
        versions=recipe["versions"],
        summary=summary.counts() | {"tensor": tensor},
        inputs=_input_digests(export, totals),
        outputs=_description_digests(export) | totals.tensor_digests,
    ).write(result)
    return summary.lines(export.home, str(kind))


def _write_lists(export: Export, paths: ListPaths) -> None:
    result, samples = export.result, export.samples
    sized = ((paths.of(files.BIN, one.bin), one.tensor["size"]) for one in samples())
    lists.write_info(result / files.INFO, sized)
    if export.labelling.method != "none":
        lists.write_labels(result / files.VAL_LABELS, samples())
    for aipp in find(export.recipe, Aipp):
        size = next(samples()).tensor["size"]
        lists.write_aipp_config(result / files.AIPP_CONFIG, aipp, export.kind, size)


def _write_asked_for(export: Export, paths: ListPaths, settings: Mapping[str, Any]) -> None:
    result, samples, outputs = export.result, export.samples, settings["outputs"]
    if settings["calibration"]:
        write_calibration(export, paths, **settings["calibration"])
    if "jpg" in outputs:
        write_jpgs(export, data_root(export.staged, settings["source"]["inside"]))
        jpgs = ((paths.of(files.JPG, f"{s.stem}.jpg"), s.tensor["upright_size"]) for s in samples())
        lists.write_info(result / files.JPG_INFO, jpgs)
    if "npy" in outputs:
        write_npy(export)
        if export.labelling.method != "none":
            lists.write_labels(result / files.VAL_MAP, samples())
    if "original-size" in outputs:
        sized = ((paths.of(files.BIN, one.bin), one.tensor["source_size"]) for one in samples())
        lists.write_info(result / files.ORIGINAL_INFO, sized)
    if "qnn" in outputs:
        lists.write_lines(result / files.QNN_LIST, (paths.of(files.BIN, s.bin) for s in samples()))
        if export.kind.order != "hwc":
            say(f"{export.home}: the tensors are CHW, and SNPE wants `layout: hwc`.")
        if export.kind.dtype != "float32":
            say(f"{export.home}: QNN needs --use_native_input_files for {export.kind.dtype}.")


def _description_digests(export: Export) -> dict[str, str]:
    written = (name for name in files_in(export.result) if name.split("/")[0] in files.DESCRIPTIONS)
    names = sorted(written, key=lambda name: ("/" in name, natural_key(name)))
    return {name: file_digest(export.result / name) for name in names}


def _input_digests(export: Export, totals: Totals) -> dict[str, Any]:
    staged = Staged.read(export.staged)
    return {
        "source": {"path": staged.origin, "sha256": staged.sha256},
        "images": {"sha256": totals.images.hexdigest()},
        **export.labelling.inputs,
    }
