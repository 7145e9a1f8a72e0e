"""`tensormill bin`: the jobs of prep_bin in one command, with no config file and no conda."""

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

import tensormill
from tensormill.cli.flags import ENTRY, add_source_flags, as_config, stage_here
from tensormill.cli.one_off import kept_downloads, output_folder
from tensormill.cli.packages import require_packages
from tensormill.cli.providers import resolve_here
from tensormill.config.datasets import AudioDataset, Dataset, ImageDataset, TextDataset
from tensormill.config.model import Config
from tensormill.config.yaml_file import parse_yaml
from tensormill.core.cores import usable_cores
from tensormill.core.digests import value_digest
from tensormill.core.errors import UserError
from tensormill.core.junk_files import PRIVATE
from tensormill.core.manifest import MANIFEST, REPORT
from tensormill.exports.lists import RESULT_NAMES
from tensormill.exports.local_run import KindParts, export_here
from tensormill.image_io.formats import image_suffix
from tensormill.plan.fingerprints import code_fingerprint
from tensormill.plan.kinds import AudioPlan, ImagesPlan, KindPlan, TextsPlan
from tensormill.recipes.presets import AUDIO_PRESETS, DEFAULT_PRESET
from tensormill.recipes.resolve import required_packages
from tensormill.reports.page import write_first_report
from tensormill.sources.clip_formats import WAV_SCP, is_clip_name, is_sound_name
from tensormill.sources.location import is_remote, local_path, require_existing
from tensormill.sources.overlap import OutputFolders
from tensormill.sources.sniff import is_archive_name, is_parquet_name

_DATASETS: dict[str, type[Dataset]] = {
    "images": ImageDataset,
    "texts": TextDataset,
    "audio": AudioDataset,
}
_PLANS: dict[str, type[KindPlan]] = {"images": ImagesPlan, "texts": TextsPlan, "audio": AudioPlan}
_TEXT_FILES = (".txt", ".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".conll", ".iob", ".bio")
_TEXT_FLAGS = ("format", "text", "label", "target", "group", "header", "no_label")
_TEXT_OPTIONS = {"overlap", "lower_case", "prefix", "pairs", "pad_side"}  # of a recipe
# The keys of a dataset that have a flag of the same name.
_FLAG_KEYS = {key for dataset in _DATASETS.values() for key in dataset.model_fields}
_FLAG_KEYS -= {"source", "recipes", "shards", "parity"}


def main(parser: ArgumentParser, arguments: list[str]) -> None:
    _add_flags(parser)
    args = parser.parse_intermixed_args(arguments)
    if len(args.source) > 1 and (is_archive_name(args.out.name) or is_parquet_name(args.out.name)):
        raise UserError(f"{args.out} comes last, where the result folder belongs. Add one.")
    recipe = args.recipe
    if recipe and ":" in recipe:
        recipe = parse_yaml(recipe, "--recipe")
    kind = args.kind or _likely_kind(args, recipe)
    export(_as_config(args, kind, recipe), args.out)


def _add_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "source",
        metavar="SRC",
        nargs="+",
        help="a folder, archives or Parquet files of images or clips, or one file of texts; "
        "local or remote",
    )
    add("out", metavar="OUT", type=Path, help="the result folder")
    add("--kind", choices=list(_DATASETS), help="of sample; default: as the recipe or SRC shows")
    add(
        "--recipe",
        help="a preset, or one as in config.yaml: '{extends: yolo, size: 416}'; "
        f"default: {DEFAULT_PRESET} for images, waveform for audio",
    )
    add(
        "--outputs",
        type=lambda text: text.split(","),
        help="any of original-size,jpg,npy,npy-batch,qnn,checksums",
    )
    add("--pattern", help="which files are samples, for a `python` recipe: '*.ply'")
    add(
        "--formats",
        type=lambda text: text.split(","),
        help="which files are clips, where there are several formats: wav,mp3",
    )
    add("--samples", metavar="FILE:FUNCTION", help="your own function that lists the samples")
    add("--calibration", metavar="N", help="a count, or '{count: 64, batch: 8, seed: 1}'")
    add("--on-error", choices=("fail", "skip"), help="for unusable samples; default: fail")
    add("--info-prefix", metavar="DIR", help="the .bin files' folder on the target board")
    add("--max-image-pixels", metavar="N", help="as limits.image_pixels")
    add("-j", "--jobs", type=int, metavar="N", help="processes; default: one for each core")

    add = parser.add_argument_group("choosing samples").add_argument
    add("--select", metavar="FILE", help="a split list, a label file or COCO annotations")
    add("--select-where", metavar="[COLUMN=]VALUE", help="only the rows of it with this value")
    add("--limit", metavar="N", help="the first N, or a balanced N: '{count: 100, seed: 0}'")
    add(
        "--missing",
        choices=("fail", "skip"),
        help="for samples that --select or --labels names and the source lacks; default: fail",
    )

    add = parser.add_argument_group("labels and transcripts").add_argument
    add(
        "--labels",
        metavar="FILE",
        help="a label file, a devkit, `folders`, `cls` or `none`; default: the source's own",
    )
    add("--label-type", choices=("transcripts", "classes"), help="of clips; default: transcripts")
    add("--classes", metavar="FILE", help="a class list or a devkit, which fixes the indexes")
    add("--labels-encoding", metavar="NAME", help="such as shift_jis, if it is not found right")
    add("--classes-encoding", metavar="NAME", help="likewise, for the class list")
    add("--label-column", metavar="NAME", help="where several could be meant")
    add("--unlabelled", choices=("fail", "keep"), help="for samples with no label; default: fail")
    add("--first-label", metavar="N", help="1 where the files count classes from 1")
    add(
        "--multi-label",
        action="store_true",
        default=None,
        help="an image may have several right labels",
    )
    add("--class-order", choices=("timm", "torchvision"), help="of class folders; default: timm")
    add("--image-ids", metavar="FILE", help="a table of ids and images, for files that go by ids")

    add = parser.add_argument_group("a file of texts").add_argument
    add("--format", help="tsv, csv, json, parquet, conll, lines or stream; default: as SRC shows")
    add("--text", metavar="COLUMN", action="append", help="a heading or a number; twice for a pair")
    add("--label", metavar="COLUMN", help="the column of the labels or tags, or `none`")
    add("--target", metavar="COLUMN", action="append", help="what a model should write for a text")
    add("--group", metavar="COLUMN", help="which rows are candidates for the same query")
    add("--no-label", metavar="VALUE", help="the label that marks a text as having none")
    add("--header", choices=("true", "false"), help="whether the first row holds headings")
    add_source_flags(parser)


def _likely_kind(args: Namespace, recipe: Any) -> str:
    """Most recipes fit one kind. For the others, the flags and the source's names decide."""
    keys = recipe if isinstance(recipe, dict) else {"extends": recipe}
    if "vocab" in keys:
        return "texts"
    if str(keys.get("extends")) in AUDIO_PRESETS or args.formats or args.label_type:
        return "audio"
    fits_any_kind = recipe is None or "python" in keys or "huggingface" in keys
    if not fits_any_kind or args.pattern or args.samples:
        return "images"
    path = local_path(args.source[0])
    if args.inside:
        path /= args.inside
    name = path.name.lower().removesuffix(".gz")
    if any(getattr(args, flag) for flag in _TEXT_FLAGS) or not _TEXT_OPTIONS.isdisjoint(keys):
        return "texts"
    if (name.endswith(_TEXT_FILES) and not path.is_dir()) or _is_parquet_of_texts(path):
        return "texts"
    if is_clip_name(name) or _holds_only_clips(path):
        return "audio"
    if "length" in keys:  # which no recipe for images takes
        raise UserError(f"{args.source[0]} could hold texts or audio. Say which with --kind.")
    return "images"


def _is_parquet_of_texts(path: Path) -> bool:
    """Images and clips lie in a column of bytes."""
    if not (is_parquet_name(path.name) and path.is_file()):
        return False
    try:
        from pyarrow import parquet

        return not any("binary" in str(kind) for kind in parquet.read_schema(path).types)
    except (ImportError, OSError, ValueError):  # the export then says what is wrong
        return False


def _holds_only_clips(folder: Path) -> bool:
    has_clip = False
    for _, _, names in os.walk(folder):
        if any(map(image_suffix, names)):
            return False
        has_clip = has_clip or WAV_SCP in names or any(map(is_sound_name, names))
    return has_clip


def _as_config(args: Namespace, kind: str, recipe: Any) -> Config:
    keys = {key: value for key, value in vars(args).items() if key in _FLAG_KEYS}
    keys = {key: value for key, value in keys.items() if value is not None}
    for key in keys:
        if key not in _DATASETS[kind].model_fields:
            raise UserError(
                f"--{key.replace('_', '-')} is not for {kind}. Remove it, or give another --kind."
            )
    if args.max_image_pixels and kind != "images":
        raise UserError(f"--max-image-pixels is not for {kind}. Remove it.")
    for key in ("labels", "classes"):
        encoding = getattr(args, f"{key}_encoding")
        if encoding and key not in keys:
            raise UserError(f"--{key}-encoding needs --{key}.")
        if encoding:
            keys[key] = {"url": keys[key], "encoding": encoding}
    for key in keys.keys() & {"calibration", "limit"}:
        text = keys[key]
        keys[key] = parse_yaml(text, f"--{key}") if ":" in text else {"count": text}
    if "samples" in keys:
        text = keys["samples"]
        keys["samples"] = parse_yaml(text, "--samples") if ": " in text else {"python": text}
    keys["shards"] = args.jobs

    recipes = {}
    if isinstance(recipe, dict):
        recipes["custom"] = recipe
        keys["recipes"] = ["custom"]
    elif recipe:
        keys["recipes"] = [recipe]
    elif kind == "texts":
        raise UserError(
            "texts have no default recipe. Name the model: --recipe '{huggingface: NAME}'."
        )
    if len(args.source) == 1:
        [args.source] = args.source
    return as_config("bin", kind, args, keys, recipes=recipes)


def export(config: Config, out: Path) -> None:
    """The config has one dataset, named ENTRY, with one recipe."""
    plan = _PLANS[config.kind_of(ENTRY)](config)
    dataset = plan.datasets[ENTRY]
    [recipe] = dataset.recipes
    spec = config.spec(recipe)
    require_packages(required_packages(spec), "this recipe")
    _require_inputs_apart(dataset, out, config.limits.entries)

    with output_folder(out, plan.name) as work, kept_downloads(out) as downloads:
        resolved = resolve_here(spec, work / "provider", earlier=[out])
        for key, location in dataset.locations():
            stage_here(location, config, work / key, downloads, in_place=config.in_place(ENTRY))
        listing = plan.listing_request(
            ENTRY,
            source=work / "source",
            label_files={key: work / key for key in dataset.label_locations()},
            out=work / "listing",
            resolved=resolved,
        )
        planned = plan.planned_recipe(
            ENTRY, recipe, resolved=resolved, result=out, program=_program(plan.name)
        )
        describing = plan.describe_request(
            ENTRY, planned, source=listing.source, listing=listing.out
        )
        processes = dataset.shards or usable_cores()
        export_here(_parts(plan.name), listing, describing, write_first_report, processes)


def _require_inputs_apart(dataset: Dataset, out: Path, max_entries: int) -> None:
    outputs = OutputFolders(
        [out / name for name in (*RESULT_NAMES, MANIFEST, REPORT, PRIVATE)], [out]
    )
    for _, location in dataset.locations():
        for part in location.parts:
            if not is_remote(part.url):
                require_existing(local_path(part.url))
                outputs.require_tree_apart(local_path(part.url), max_entries)


def _program(kind: str) -> str:
    """A digest of our code that makes the tensors."""
    root = Path(tensormill.__file__).parents[1]
    modules = [f"tensormill/{kind}/convert.py", "tensormill/exports/shard.py"]
    return value_digest([code_fingerprint(root, module, "tensormill") for module in modules])


def _parts(kind: str) -> KindParts:
    """Each kind has libraries of its own, so only the one that is asked for is imported."""
    if kind == "texts":
        from tensormill.texts import convert as texts
        from tensormill.texts.describe import TextDescriber
        from tensormill.texts.labels import label_texts
        from tensormill.texts.samples import TEXTS, open_rows, open_rows_again

        os.environ["TOKENIZERS_PARALLELISM"] = "false"  # shards are the parallelism
        return KindParts(
            kind=TEXTS,
            label=label_texts,
            make_target=texts.make_target,
            make_converter=texts.make_converter,
            make_describer=TextDescriber,
            open_source=open_rows,
            open_again=open_rows_again,
        )
    if kind == "audio":
        from tensormill.audio import convert as audio
        from tensormill.audio.describe import AudioDescriber
        from tensormill.audio.labels import label_clips
        from tensormill.audio.samples import AUDIO, open_clips

        return KindParts(
            kind=AUDIO,
            label=label_clips,
            make_target=audio.make_target,
            make_converter=audio.make_converter,
            make_describer=AudioDescriber,
            open_source=open_clips,
            open_again=open_clips,
        )
    from tensormill.images import convert as images
    from tensormill.images.describe import make_describer
    from tensormill.images.samples import IMAGES
    from tensormill.labels.assign import label_images

    return KindParts(
        kind=IMAGES,
        label=label_images,
        make_target=images.make_target,
        make_converter=images.make_converter,
        make_describer=make_describer,
    )
