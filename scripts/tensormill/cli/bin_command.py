"""`tensormill bin`: the steps of prep_bin in one command, with no config file and no conda."""

import importlib.util
from argparse import ArgumentParser, Namespace
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from tensormill.cli.downloads import kept_downloads
from tensormill.cli.flags import ENTRY, add_source_flags, as_config, stage_here
from tensormill.cli.one_off import move_into_place, output_folder
from tensormill.config.images import LABEL_KEYS
from tensormill.config.model import Config
from tensormill.config.recipes import recipe_spec
from tensormill.config.yaml_file import parse_yaml
from tensormill.core.children import die_with_parent
from tensormill.core.console import say
from tensormill.core.cores import usable_cores
from tensormill.core.errors import UserError
from tensormill.images.export import export_shard
from tensormill.images.gather import gather
from tensormill.images.labels.assign import label_images
from tensormill.images.labels.labelling import Labelling
from tensormill.images.listing import Listing
from tensormill.images.outputs.describe import describe
from tensormill.images.outputs.exported import Export
from tensormill.images.prepare import prepare_export
from tensormill.images.result_files import BIN, DESCRIPTIONS
from tensormill.images.scan import list_images
from tensormill.images.target import Target
from tensormill.recipes.presets import DEFAULT_PRESET
from tensormill.recipes.resolve import resolve
from tensormill.recipes.steps import uses_opencv
from tensormill.scoring.report import write_report
from tensormill.scoring.tensor_folder import TensorFolder
from tensormill.sources.location import is_remote, local_path, require_apart, require_existing
from tensormill.sources.staged import data_root


def main(parser: ArgumentParser, arguments: list[str]) -> None:
    add = parser.add_argument
    add("source", metavar="SRC", help="a folder or an archive of images; local or remote")
    add("out", metavar="OUT", type=Path, help="the result folder")
    recipe_help = "a preset, or one as in config.yaml: '{extends: yolo, size: 416}'"
    add("--recipe", default=DEFAULT_PRESET, help=f"{recipe_help}; default: %(default)s")
    add("--outputs", type=lambda text: text.split(","), help="any of original-size,jpg,npy,qnn")
    add("--calibration", metavar="N", help="a count, or '{count: 64, batch: 8, seed: 1}'")
    add("--on-error", choices=("fail", "skip"), help="for unusable images; default: fail")
    add("--info-prefix", metavar="DIR", help="the .bin files' folder on the target board")
    add("--max-image-pixels", metavar="N", help="as limits.image_pixels")
    add("-j", "--jobs", type=int, metavar="N", help="processes; default: one for each core")
    add = parser.add_argument_group("labels").add_argument
    add("--labels", metavar="FILE", help="a label file, a devkit or none; default: class folders")
    add("--classes", metavar="FILE", help="a class list or a devkit, which fixes the indexes")
    add("--label-column", metavar="NAME", help="where several could be meant")
    add("--unlabelled", choices=("fail", "keep"), help="for images with no label; default: fail")
    add_source_flags(parser)
    args = parser.parse_args(arguments)
    _export(_as_config(args), args.out)


def _as_config(args: Namespace) -> Config:
    keys = {key: getattr(args, key) for key in (*LABEL_KEYS, "outputs", "on_error", "info_prefix")}
    recipes = {"custom": parse_yaml(args.recipe, "--recipe")} if ":" in args.recipe else {}
    keys |= {"recipes": [*recipes] or [args.recipe], "shards": args.jobs or usable_cores()}
    if text := args.calibration:
        keys["calibration"] = parse_yaml(text, "--calibration") if ":" in text else {"count": text}
    return as_config("bin", "images", args, keys, recipes=recipes)


def _export(config: Config, out: Path) -> None:
    dataset = config.images[ENTRY]
    [name], locations = dataset.recipes, dict(dataset.locations())
    spec = recipe_spec(name, config.recipes)
    timm = _require_libraries(spec)
    for source in (local_path(one.url) for one in locations.values() if not is_remote(one.url)):
        require_existing(source)
        require_apart(source, out)
        for ours in (BIN, *DESCRIPTIONS):
            require_apart(out / ours, source)

    with output_folder(out, "images", (BIN, *DESCRIPTIONS)) as work, kept_downloads(out) as kept:
        for key, location in locations.items():
            stage_here(location, config, work / key, kept)
        list_images(work / "source", work / "listing", dataset.source.inside, config.limits.entries)
        listing = Listing.read(work / "listing")
        staged = {key: work / key for key in dataset.label_locations()}
        label_images(listing, work / "labelled", staged, dataset.model_dump(include=LABEL_KEYS))
        # Built aside, so that an output which is refused leaves an earlier result whole.
        result = work / "result"
        root = data_root(work / "source", dataset.source.inside)
        target = Target.of(name, spec, timm, result, ledgers=work)
        prepare_export(root, listing, [target], work / "prepared", "npy" in dataset.outputs)
        shards = _export_shards(config, root, listing, work)
        skip, max_pixels = dataset.on_error == "skip", config.limits.image_pixels
        gather(root, listing, target, shards, work / "gathered", skip=skip, max_pixels=max_pixels)
        labelling = Labelling.read(work / "labelled")
        export = Export(work / "source", listing, labelling, work / "gathered", result, out)
        summary = describe(export, config.export_settings(ENTRY, name))
        write_report(TensorFolder(result), root, str(out))
        move_into_place(result, out, (*DESCRIPTIONS, BIN))
    say(*summary)


def _require_libraries(spec: dict[str, Any]) -> dict[str, Any] | None:
    """Returns timm's settings, if the recipe takes them."""
    needed = {"cv2": "opencv-python-headless"} if uses_opencv(resolve(spec)) else {}
    for module, package in (needed | ({"timm": "timm"} if "timm" in spec else {})).items():
        if importlib.util.find_spec(module) is None:
            raise UserError(
                f"this recipe needs {package}. Install it with pip, or use the workflow "
                "(`tensormill init`), which sets it up in an env of its own."
            )
    if "timm" not in spec:
        return None
    from tensormill.recipes.timm_provider import data_config

    return data_config(**spec["timm"])


def _export_shards(config: Config, root: Path, listing: Listing, work: Path) -> list[Path]:
    dataset = config.images[ENTRY]
    count = min(dataset.shards, listing.count)
    folders = [work / f"shard-{shard}" for shard in range(1, count + 1)]
    with ProcessPoolExecutor(count, initializer=die_with_parent) as pool:
        jobs = [
            pool.submit(
                export_shard,
                *(root, work / "prepared", folder),
                name=dataset.recipes[0],
                shard=shard,
                shards=count,
                max_pixels=config.limits.image_pixels,
            )
            for shard, folder in enumerate(folders, 1)
        ]
        for job in jobs:
            job.result()
    return folders
