"""`tensormill score`: one score of an export, with no config file and no conda."""

import importlib.util
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from tensormill.cli.flags import ENTRY, checked_flags, stage_here
from tensormill.cli.one_off import kept_downloads, output_folder
from tensormill.config.model import Config
from tensormill.config.scores import Score
from tensormill.config.yaml_file import parse_yaml
from tensormill.core.console import say
from tensormill.core.cores import usable_cores
from tensormill.core.errors import UserError
from tensormill.core.manifest import REPORT
from tensormill.scoring.catalog import KINDS
from tensormill.scoring.export import ScoredExport
from tensormill.scoring.image_export import read_export
from tensormill.scoring.proofs import require_passed
from tensormill.scoring.run import RunInputs
from tensormill.scoring.runners.device_files import collect_results
from tensormill.scoring.runners.history import require_same_tensors
from tensormill.scoring.runners.predict import predict
from tensormill.scoring.score import write_score
from tensormill.sources.location import is_remote, local_path, require_existing
from tensormill.sources.overlap import Outputs

_REFERENCE = "reference"
_RUNNERS = ("timm", "huggingface", "onnx", "outputs")
_FLAGS = [key for key in Score.model_fields if key not in (*KINDS, *_RUNNERS)]
_PLAIN_TEXT = ("truth", "dictionary", "against", "accept")  # a path or a code is no YAML
_OF_OUTPUTS_ALONE = ("against", "require", "accept", "dtype")


def main(parser: ArgumentParser, arguments: list[str]) -> None:
    add = parser.add_argument
    parser.epilog = "Each value is written as in config.yaml: --require '{ap: 0.4, drop: 0.01}'."
    add("export", metavar="EXPORT", type=Path, help="a result of prep_bin or `tensormill bin`")
    add("outputs", metavar="OUTPUTS", help="what a device runner wrote, or an .onnx file")
    add("-o", "--out", type=Path, default=Path("score"), help="the result; default: %(default)s")
    for key in _FLAGS:
        field = Score.model_fields[key]
        is_switch = field.annotation in (bool, bool | None) or key in ("subset", "luma")
        described = "Other results, or an .onnx file." if key == "against" else field.description
        add(
            f"--{key.replace('_', '-')}",
            nargs="?" if is_switch else None,
            const="true" if is_switch else None,
            metavar="X",
            help=described,
        )
    add("--against-dtype", metavar="X", help="As --dtype, for the results of --against.")
    args = parser.parse_args(arguments)
    export = read_export(args.export)
    _score(_as_config(args, export.manifest.stage), export, args.out)


def _as_config(args: Namespace, kind: str) -> Config:
    keys = {key: _value(key, text) for key in _FLAGS if (text := getattr(args, key)) is not None}
    keys[kind] = f"{ENTRY}/{ENTRY}"
    scores = {ENTRY: _entry(args.outputs, keys | {"against": args.against and _REFERENCE})}
    if args.against:
        shared = {key: keys[key] for key in keys if key not in _OF_OUTPUTS_ALONE}
        scores[_REFERENCE] = _entry(args.against, shared | {"dtype": args.against_dtype})
        if "onnx" in scores[_REFERENCE]:
            scores[_REFERENCE]["shapes"] = None
    # A config needs the dataset that its scores are of. This one is never exported.
    datasets = {kind: {ENTRY: {"source": str(args.export), "recipes": [ENTRY]}}}
    document = {**datasets, "recipes": {ENTRY: {"huggingface": ENTRY}}, "scores": scores}
    return checked_flags(document, "score", "scores")


def _value(key: str, text: str) -> Any:
    if key in _PLAIN_TEXT and not text.startswith("{"):
        return text
    if key == "head" and ".py:" in text and not text.startswith("{"):
        return {"python": text}
    return parse_yaml(f"value: {text}", f"--{key.replace('_', '-')}")["value"]


def _entry(location: str, keys: dict[str, Any]) -> dict[str, Any]:
    runner = "onnx" if location.lower().endswith(".onnx") else "outputs"
    return {runner: location, **keys}


def _score(config: Config, export: ScoredExport, out: Path) -> None:
    outputs = Outputs([out], [out])
    outputs.require_apart(export.folder)
    for score in config.scores.values():
        for path in (local_path(one.url) for _, one in score.locations() if not is_remote(one.url)):
            require_existing(path)
            outputs.require_tree_apart(path, config.limits.entries)
    with output_folder(out, "scores") as work, kept_downloads(out) as kept:
        runs = [_run(config, name, export, work, kept, out) for name in config.scores]
        try:
            result = write_score(runs[0], next(iter(runs[1:]), None), out, None)
        except UserError as error:
            theirs = [one.outputs.url for one in [*config.scores.values()][1:] if one.outputs]
            flag = "--against-dtype" if error.message.partition(": ")[0] in theirs else "`dtype`"
            raise UserError(error.message.replace("`dtype`", flag), error.items) from None
    say(f"  see {out / REPORT}")
    require_passed(out, result)


def _run(
    config: Config, name: str, export: ScoredExport, work: Path, kept: Path, out: Path
) -> RunInputs:
    score, folder = config.scores[name], work / name
    staged = {key: work / one.staged_name() for key, one in score.locations()}
    for key, location in score.locations():
        if not staged[key].exists():
            stage_here(location, config, staged[key], kept)
    settings = {**score.runner_settings(), "max_entries": config.limits.entries}
    if score.outputs:
        collect_results(export, staged["outputs"], folder, settings)
        if name == ENTRY:
            require_same_tensors(export, folder, out, score.accept)
    elif importlib.util.find_spec("onnxruntime"):
        from tensormill.scoring.runners.onnx_model import load_onnx

        model = load_onnx(staged["onnx"], None, settings["output"], export, usable_cores())
        predict(export, model, folder, settings["batch"])
    else:
        raise UserError("an .onnx file needs ONNX Runtime. Run `pip install onnxruntime`.")
    title = _REFERENCE if name == _REFERENCE else "device" if score.outputs else "model"
    dumped = score.model_dump(mode="json") | {score.kind: str(export.folder)}
    return RunInputs(title, export, folder, dumped, staged, config.limits.entries)
