"""`tensormill bin`: the steps of prep_bin in one command, with no config file and no conda."""

from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path

import tensormill
from tensormill.cli.flags import ENTRY, add_source_flags, as_config, stage_here
from tensormill.cli.one_off import kept_downloads, output_folder
from tensormill.cli.providers import ask_provider, require_packages
from tensormill.config.datasets import ImageDataset
from tensormill.config.model import Config
from tensormill.config.recipes import recipe_spec
from tensormill.config.yaml_file import parse_yaml
from tensormill.core.cores import usable_cores
from tensormill.core.errors import UserError
from tensormill.core.junk_files import PRIVATE
from tensormill.core.manifest import MANIFEST, REPORT
from tensormill.exports.finish import Exporter
from tensormill.images.convert import make_converter, planned_target
from tensormill.images.describe import NAMES, describer
from tensormill.images.samples import IMAGES
from tensormill.labels.assign import label_images
from tensormill.plan.fingerprints import code_fingerprint
from tensormill.recipes.presets import DEFAULT_PRESET
from tensormill.reports.page import write_report
from tensormill.scoring.image_export import read_export
from tensormill.sources.location import is_remote, local_path, require_existing
from tensormill.sources.overlap import Outputs
from tensormill.sources.sniff import is_archive_name, is_parquet_name
from tensormill.sources.tree import open_tree

_MAKE_THE_BYTES = ("tensormill/images/convert.py", "tensormill/exports/shard.py")


def main(parser: ArgumentParser, arguments: list[str]) -> None:
    add = parser.add_argument
    source_help = "a folder of images, or archives or Parquet files of them; local or remote"
    add("source", metavar="SRC", nargs="+", help=source_help)
    add("out", metavar="OUT", type=Path, help="the result folder")
    recipe_help = "a preset, or one as in config.yaml: '{extends: yolo, size: 416}'"
    add("--recipe", default=DEFAULT_PRESET, help=f"{recipe_help}; default: %(default)s")
    add(
        "--outputs",
        type=lambda text: text.split(","),
        help="any of original-size,jpg,npy,npy-batch,qnn,checksums",
    )
    add("--pattern", help="which files are samples, for a `python` recipe: '*.ply'")
    add("--calibration", metavar="N", help="a count, or '{count: 64, batch: 8, seed: 1}'")
    add("--on-error", choices=("fail", "skip"), help="for unusable images; default: fail")
    add("--info-prefix", metavar="DIR", help="the .bin files' folder on the target board")
    add("--max-image-pixels", metavar="N", help="as limits.image_pixels")
    add("-j", "--jobs", type=int, metavar="N", help="processes; default: one for each core")
    add = parser.add_argument_group("choosing samples").add_argument
    add("--select", metavar="FILE", help="a split list, a label file or COCO annotations")
    add("--select-where", metavar="[COLUMN=]VALUE", help="only the rows of it with this value")
    add("--limit", metavar="N", help="the first N, or a balanced N: '{count: 100, seed: 0}'")
    add = parser.add_argument_group("labels").add_argument
    labels_help = "a label file, a devkit, `folders`, `cls` or `none`; default: the source's own"
    add("--labels", metavar="FILE", help=labels_help)
    add("--classes", metavar="FILE", help="a class list or a devkit, which fixes the indexes")
    add("--labels-encoding", metavar="NAME", help="such as shift_jis, if it is not found right")
    add("--classes-encoding", metavar="NAME", help="likewise, for the class list")
    add("--label-column", metavar="NAME", help="where several could be meant")
    add("--unlabelled", choices=("fail", "keep"), help="for images with no label; default: fail")
    missing_help = "for samples that --select or --labels names and the source lacks; default: fail"
    add("--missing", choices=("fail", "skip"), help=missing_help)
    add("--first-label", metavar="N", help="1 where the files count classes from 1")
    add("--multi-label", action="store_true", help="an image may have several right labels")
    add("--class-order", choices=("timm", "torchvision"), help="of class folders; default: timm")
    add("--image-ids", metavar="FILE", help="a table of ids and images, for files that go by ids")
    add_source_flags(parser)
    args = parser.parse_intermixed_args(arguments)
    _export(_as_config(args), args.out)


def _as_config(args: Namespace) -> Config:
    names = (*ImageDataset.label_keys, "pattern", "outputs", "on_error", "info_prefix")
    keys = {key: getattr(args, key) for key in names}
    recipes = {"custom": parse_yaml(args.recipe, "--recipe")} if ":" in args.recipe else {}
    keys |= {"recipes": [*recipes] or [args.recipe], "shards": args.jobs or usable_cores()}
    for key in ("labels", "classes"):
        if encoding := getattr(args, f"{key}_encoding"):
            if not keys[key]:
                raise UserError(f"--{key}-encoding needs --{key}.")
            keys[key] = {"url": keys[key], "encoding": encoding}
    for key in ("calibration", "limit"):
        if text := getattr(args, key):
            keys[key] = parse_yaml(text, f"--{key}") if ":" in text else {"count": text}
    if not args.source[1:]:
        [args.source] = args.source
    elif is_archive_name(args.out.name) or is_parquet_name(args.out.name):
        raise UserError(f"{args.out} comes last, where the result folder belongs. Add one.")
    return as_config("bin", "images", args, keys, recipes=recipes)


def _export(config: Config, out: Path) -> None:
    dataset, max_entries = config.images[ENTRY], config.limits.entries
    [name], locations = dataset.recipes, dict(dataset.locations())
    spec, max_pixels = recipe_spec(name, config.recipes), config.limits.image_pixels
    require_packages(spec)
    outputs = Outputs((out / one for one in (*NAMES, MANIFEST, REPORT, PRIVATE)), [out])
    urls = [part.url for one in locations.values() for part in one.parts]
    for source in (local_path(url) for url in urls if not is_remote(url)):
        require_existing(source)
        outputs.require_tree_apart(source, max_entries)

    with output_folder(out, IMAGES.name) as work, kept_downloads(out) as kept:
        answer = ask_provider(spec, work / "provider")
        for key, location in locations.items():
            stage_here(location, config, work / key, kept, in_place=config.in_place(ENTRY))
        tree = open_tree(work / "source", dataset.source.inside, max_entries)
        root = Path(tensormill.__file__).parents[1]
        code = [code_fingerprint(root, one, "tensormill") for one in _MAKE_THE_BYTES]
        record = {"name": name, "spec": spec, "answer": answer, "outputs": dataset.outputs}
        target = planned_target(record | {"result": out, "program": f"{code} {max_pixels}"})
        settings = config.export_settings(ENTRY, name)
        staged = {key: work / key for key in dataset.label_locations()}
        Exporter(
            *(tree, target, partial(make_converter, tree, {"max_pixels": max_pixels})),
            *(describer(target, settings), settings),
            skip=dataset.on_error == "skip",
        ).run(
            IMAGES.matching(dataset.pattern),
            partial(label_images, tree, staged=staged, settings=settings),
            dataset.shards,
        )
        write_report(read_export(out), tree, str(out))
