"""`tensormill bin`: the steps of prep_bin in one command, with no config file and no conda."""

import importlib.util
from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path
from typing import Any

import tensormill
from tensormill.cli.flags import ENTRY, add_source_flags, as_config, stage_here
from tensormill.cli.one_off import kept_downloads, output_folder
from tensormill.config.images import LABEL_KEYS
from tensormill.config.model import Config
from tensormill.config.recipes import recipe_spec
from tensormill.config.yaml_file import parse_yaml
from tensormill.core.cores import usable_cores
from tensormill.core.errors import UserError
from tensormill.core.litter import PRIVATE
from tensormill.core.manifest import MANIFEST, REPORT
from tensormill.exports.finish import Exporter
from tensormill.images.convert import ImageConverter, image_target
from tensormill.images.describe import NAMES, ImageDescriber
from tensormill.images.labels.assign import label_images
from tensormill.images.samples import IMAGES
from tensormill.plan.fingerprints import code_fingerprint
from tensormill.recipes.presets import DEFAULT_PRESET
from tensormill.recipes.providers import provider_of
from tensormill.recipes.resolve import required_packages
from tensormill.scoring.image_export import ImageExport
from tensormill.scoring.report import write_report
from tensormill.sources.location import is_remote, local_path, require_existing
from tensormill.sources.overlap import Outputs
from tensormill.sources.tree import open_tree

_MAKE_THE_BYTES = ("tensormill/images/convert.py", "tensormill/exports/shard.py")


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
    add("--labels-encoding", metavar="NAME", help="such as shift_jis, if it is not found right")
    add("--classes-encoding", metavar="NAME", help="likewise, for the class list")
    add("--label-column", metavar="NAME", help="where several could be meant")
    add("--unlabelled", choices=("fail", "keep"), help="for images with no label; default: fail")
    add_source_flags(parser)
    args = parser.parse_args(arguments)
    _export(_as_config(args), args.out)


def _as_config(args: Namespace) -> Config:
    keys = {key: getattr(args, key) for key in (*LABEL_KEYS, "outputs", "on_error", "info_prefix")}
    recipes = {"custom": parse_yaml(args.recipe, "--recipe")} if ":" in args.recipe else {}
    keys |= {"recipes": [*recipes] or [args.recipe], "shards": args.jobs or usable_cores()}
    for key in ("labels", "classes"):
        if encoding := getattr(args, f"{key}_encoding"):
            if not keys[key]:
                raise UserError(f"--{key}-encoding needs --{key}.")
            keys[key] = {"url": keys[key], "encoding": encoding}
    if text := args.calibration:
        keys["calibration"] = parse_yaml(text, "--calibration") if ":" in text else {"count": text}
    return as_config("bin", "images", args, keys, recipes=recipes)


def _export(config: Config, out: Path) -> None:
    dataset, most_entries = config.images[ENTRY], config.limits.entries
    [name], locations = dataset.recipes, dict(dataset.locations())
    spec, max_pixels = recipe_spec(name, config.recipes), config.limits.image_pixels
    answer = _ask_provider(spec)
    outputs = Outputs((out / one for one in (*NAMES, MANIFEST, REPORT, PRIVATE)), [out])
    for source in (local_path(one.url) for one in locations.values() if not is_remote(one.url)):
        require_existing(source)
        outputs.require_tree_apart(source, most_entries)

    with output_folder(out, IMAGES.name) as work, kept_downloads(out) as kept:
        for key, location in locations.items():
            stage_here(location, config, work / key, kept)
        tree = open_tree(work / "source", dataset.source.inside, most_entries)
        code = [
            code_fingerprint(Path(tensormill.__file__).parents[1], one) for one in _MAKE_THE_BYTES
        ]
        target = image_target(
            name, spec, out, f"{code} {max_pixels}", answer, "npy" in dataset.outputs
        )
        settings = config.export_settings(ENTRY, name)
        staged = {key: work / key for key in dataset.label_locations()}
        Exporter(
            *(tree, target, partial(ImageConverter, max_pixels=max_pixels)),
            *(ImageDescriber(target, settings), settings),
            skip=dataset.on_error == "skip",
        ).run(IMAGES, partial(label_images, staged=staged, settings=settings), dataset.shards)
        write_report(ImageExport(out), tree, str(out))


def _ask_provider(spec: dict[str, Any]) -> dict[str, Any] | None:
    for module, package in required_packages(spec).items():
        if importlib.util.find_spec(module) is None:
            raise UserError(
                f"this recipe needs {package}. Install it with pip, or use the workflow "
                "(`tensormill init`), which sets it up in an env of its own."
            )
    return provider.ask(provider.request(spec)) if (provider := provider_of(spec)) else None
