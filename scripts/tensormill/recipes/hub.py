"""A Hugging Face model's files: in a local folder, or fetched from the hub.

A result records the commit that it was made with. Later runs use that commit again, for as long
as the config has the same name, so that a change on the hub changes no tensor and no score.
"""

import fnmatch
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from tensormill.core.atomic import link_or_copy
from tensormill.core.digests import file_digest, value_digest
from tensormill.core.errors import UserError
from tensormill.core.guest import owns_process
from tensormill.core.manifest import MANIFEST, Manifest
from tensormill.recipes import sentence_models
from tensormill.recipes.model_settings import read_settings
from tensormill.sources.location import local_path
from tensormill.sources.staged import FILES

# Google's BERT has other names for these inputs.
SYNONYMS = {"input_mask": "attention_mask", "segment_ids": "token_type_ids"}
VOCABULARIES = (".txt", ".model", ".spm")  # the endings of those that a recipe may name alone
_HUB_NAME = re.compile(r"(\w[\w.-]*(?:/\w[\w.-]*)?)(?:@([\w./-]+))?")
_SETTINGS = (".json", ".txt", ".model", ".spm")  # never .py, so there is no remote code to run
_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")  # the older only if the newer is missing
_RESULT_PATTERNS = ("images/*/*", "texts/*/*", "audio/*/*", "scores/*")


class RecordedModel(NamedTuple):
    result: Path  # the folder whose manifest names the model
    revision: str | None  # earlier releases recorded none for timm's models
    sha256: str


def usual_name(name: str) -> str:
    """Of an input. A model that came from TensorFlow has :0 after it."""
    name = name.removesuffix(":0")
    return SYNONYMS.get(name, name)


def local_model(name: str) -> Path | None:
    """None for a name on the hub. As in transformers, a folder of that name comes first."""
    path = local_path(name)
    is_on_hub = _HUB_NAME.fullmatch(name) and not name.endswith(VOCABULARIES) and not path.exists()
    return None if is_on_hub else path


def results_in(results: Path, first: Sequence[Path] = ()) -> list[Path]:
    """A project's exports and scores, as `earlier_results`. A job's own come `first`."""
    manifests = [
        path for pattern in _RESULT_PATTERNS for path in results.glob(f"{pattern}/{MANIFEST}")
    ]
    return list(dict.fromkeys([*first, *sorted(path.parent for path in manifests)]))


def recorded_models(name: str, earlier_results: Iterable[Path]) -> Iterator[RecordedModel]:
    """What each of those results that was made with this model says of it."""
    for result in earlier_results:
        try:
            manifest = Manifest.read(result)
        except UserError:  # not made yet, or about to be made again
            continue
        if manifest.stage == "scores":
            model = manifest.inputs.get("outputs", {})
            if model.get("path") == name:
                yield RecordedModel(result, manifest.versions.get("revision"), model["sha256"])
        elif isinstance(manifest.settings.get("steps"), dict):
            model = manifest.settings["steps"].get("huggingface", {})
            if model.get("name") == name:
                yield RecordedModel(result, model["revision"], model["sha256"])


def fetch(
    name: str, out: Path, *, with_weights: bool, earlier_results: Sequence[Path] = ()
) -> dict[str, Any]:
    """What a manifest records of the files, and their `path` unless they are in `out`."""
    local = local_model(name)
    revision = None
    if not local:
        records = recorded_models(name, earlier_results)
        recorded = next((record for record in records if record.revision), None)
        snapshot = _download(name, recorded, with_weights)
        revision = snapshot.name
        (out / FILES).mkdir()
        # Links, so that they outlive the hub's cache and take no more room.
        for file_name in _needed_files(snapshot, with_weights) + _pooling_files(snapshot):
            (out / FILES / file_name).parent.mkdir(exist_ok=True)
            link_or_copy((snapshot / file_name).resolve(), out / FILES / file_name)
    top = local or out / FILES
    files = [top]  # a vocabulary alone
    if top.is_dir():
        files = [top / file_name for file_name in _needed_files(top, with_weights)]
    # Subfolders are left out, since `model_facts` records what their files say.
    digest = value_digest({file.name: file_digest(file) for file in files if file.is_file()})
    path = str(local) if local else None
    return {"name": name, "revision": revision, "sha256": digest, "path": path}


def files_of(fetched: Mapping[str, Any], out: Path) -> Path:
    """Where the files lie, given what `fetch` returned and its `out`."""
    return Path(fetched["path"] or out / FILES)


def commit_of(repository: str, named_revision: str, recorded: RecordedModel | None) -> str:
    """Which commit to load, for a library that downloads its own files."""
    from huggingface_hub import HfApi, errors

    if recorded and recorded.revision:
        return recorded.revision
    resolve = partial(HfApi().resolve_revision, repository, revision=named_revision or None)
    if recorded:  # it has no revision, but the hub's cache may have the one that was last used
        with suppress(errors.RevisionResolutionError):
            return str(resolve(local_files_only=True).resolved)
    return str(resolve().resolved)


def how_to_move(name: str) -> str:
    return f"To use another revision, write it after the name, as in {name.partition('@')[0]}@main."


def has_own_settings(folder: Path) -> bool:
    """Whether transformers can tell which tokenizer its vocabulary is for."""
    names = ("config.json", "tokenizer_config.json", "tokenizer.json")
    return any((folder / name).exists() for name in names)


def model_config(folder: Path) -> dict[str, Any]:
    """Empty for a tokenizer that was saved alone."""
    return read_settings(folder / "config.json")


def model_facts(folder: Path) -> dict[str, Any]:
    """What scores need to read its outputs: its classes, a CTC model's letters, its pooling."""
    config = model_config(folder)
    architectures = config.get("architectures")
    architecture = architectures[0] if architectures else None
    facts: dict[str, Any] = {"architecture": architecture}
    if re.search("ForCausalLM|LMHeadModel", architecture or "") and config.get("vocab_size"):
        facts["vocabulary_size"] = config["vocab_size"]
    labels = config.get("id2label")
    if labels:
        names = [labels.get(str(index)) for index in range(len(labels))]
        facts["classes"] = names if all(names) and names[0] != "LABEL_0" else None
    if architecture and architecture.endswith("ForCTC"):
        indexes = read_settings(folder / "vocab.json")
        if indexes and all(isinstance(index, int) for index in indexes.values()):
            tokens = {index: token for token, index in indexes.items()}
            count = config.get("vocab_size") or len(tokens)
            facts["letters"] = [_letter(tokens.get(index, "")) for index in range(count)]
    sentence_model = sentence_models.read_sentence_model(folder)
    if sentence_model:
        facts[sentence_models.FACT] = asdict(sentence_model)
    return facts


def _letter(token: str) -> str:
    """The blank and the other special tokens write nothing."""
    if token == "|":
        return " "
    return "" if re.fullmatch(r"<.+>|\[.+\]", token) else token


def _needed_files(folder: Path, with_weights: bool) -> list[str]:
    names = os.listdir(folder)
    settings = [name for name in names if name.endswith(_SETTINGS)]
    if with_weights:
        for pattern in _WEIGHTS:
            if weights := fnmatch.filter(names, pattern):
                return sorted(settings + weights)
    return sorted(settings)


def _pooling_files(snapshot: Path) -> list[str]:
    return [name for name in sentence_models.pooling_files(snapshot) if (snapshot / name).is_file()]


def _download(name: str, recorded: RecordedModel | None, with_weights: bool) -> Path:
    """Returns the commit's folder in the hub's cache, which is named after the commit."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    if owns_process():
        disable_progress_bars()
    repository, _, named_revision = name.partition("@")
    revision = recorded.revision if recorded else named_revision or None

    def download(*weights: str) -> Path:
        wanted = [f"*{suffix}" for suffix in _SETTINGS] + list(weights)
        return Path(
            snapshot_download(
                repository, revision=revision, allow_patterns=wanted, ignore_patterns=["*/*"]
            )
        )

    try:
        snapshot = download(_WEIGHTS[0]) if with_weights else download()
        if with_weights and not any(snapshot.glob(_WEIGHTS[0])):
            snapshot = download(_WEIGHTS[1])
        _download_pooling(repository, snapshot, may_lack=bool(recorded))
    except Exception as error:  # its errors can hold addresses with tokens, so only the kind
        cause = type(error).__name__
        if recorded:
            raise unavailable(name, recorded, cause) from None
        raise UserError(
            f"{name} is no folder here, and could not be fetched from Hugging Face ({cause}). "
            "Check the name and the network, set HF_ENDPOINT to a mirror or HF_TOKEN for a "
            "private model, or name a folder that holds it."
        ) from None
    if recorded and snapshot.name != revision:
        raise unavailable(name, recorded, f"it gave {snapshot.name}")
    return snapshot


def _download_pooling(repository: str, snapshot: Path, may_lack: bool) -> None:
    """A project that works offline may have cached the model without its subfolders."""
    from huggingface_hub import errors, snapshot_download

    wanted = sentence_models.pooling_files(snapshot)
    if wanted == _pooling_files(snapshot):
        return
    try:
        snapshot_download(repository, revision=snapshot.name, allow_patterns=wanted)
    except errors.LocalEntryNotFoundError:
        if not may_lack:
            raise


def unavailable(name: str, recorded: RecordedModel, cause: str) -> UserError:
    return UserError(
        f"{recorded.result} was made with {name} at revision {recorded.revision}, which could not "
        f"be fetched from Hugging Face ({cause}). Check the network, HF_ENDPOINT and HF_TOKEN. "
        + how_to_move(name)
    )
