"""A pretrained transformers model, loaded from a folder with no network and no remote code."""

import inspect
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from tensormill.core.console import say
from tensormill.core.errors import UserError
from tensormill.recipes import hub, processors
from tensormill.recipes.providers import read_answer
from tensormill.scoring.export import ScoredExport
from tensormill.scoring.runners.predict import Model, misfit, output_names, paired_inputs

# For each task: how its architectures are named, and their outputs.
_TASKS = {
    "classification": ("For(Image|Sequence|Audio)Classification", ["logits"]),
    "detection": ("ForObjectDetection", ["logits", "pred_boxes"]),
    "segmentation": ("ForSemanticSegmentation", ["logits"]),
    "restoration": ("ForImageSuperResolution", ["reconstruction"]),
    "transcription": ("ForCTC|ForConditionalGeneration|EncoderDecoderModel", ["logits"]),
    "answering": ("ForQuestionAnswering", ["start_logits", "end_logits"]),
    "tagging": ("ForTokenClassification", ["logits"]),
    "retrieval": ("", ["pooler_output"]),
    "verification": ("", ["pooler_output"]),
    "tensors": ("", []),
}
# Their last class is "no object". DETR's later kin have a sigmoid for each class instead.
_LIKE_DETR = (
    "DetrForObjectDetection",
    "YolosForObjectDetection",
    "TableTransformerForObjectDetection",
)
_MOST_NEW_TOKENS = 400


def load_huggingface(
    fetched: Path, task: str, wanted: Sequence[str], export: ScoredExport
) -> Model:
    answer = read_answer(fetched)
    name, folder = answer["name"], hub.files_of(answer, fetched)
    facts, (fitting, usual) = hub.model_facts(folder), _TASKS[task]
    architecture = facts["architecture"] or ""
    if not (wanted or re.search(fitting, architecture)):
        raise UserError(
            f"{name} is a {architecture or 'model with no task'}, which does not do {task}. "
            "Check `task`, or name a fine-tuned model."
        )
    model = _pretrained(name, folder, "" if usual == ["pooler_output"] else architecture)
    if (own := export.provided.get("huggingface")) and own["name"] != name:
        say(f"{export.folder} was made for {own['name']}. Check that {name} takes the same inputs.")
    call = _caller(name, model, export)
    if generates := task == "transcription" and not architecture.endswith("ForCTC"):
        tokenizer, names = processors.tokenizer(folder, answer), ["text"]
    else:
        first = {key: one[None] for key, one in export.tensors(export.samples[0]).items()}
        given = [key for key, value in call(model, first).items() if torch.is_tensor(value)]
        names = output_names(name, given, wanted or usual)

    def run(batch: Mapping[str, Any]) -> list[Any]:
        if generates:
            [tokens] = call(model.generate, batch, max_new_tokens=_MOST_NEW_TOKENS)
            text = tokenizer.decode(tokens, skip_special_tokens=True)
            return [np.frombuffer(text.encode(), np.uint8)]
        outputs = call(model, batch)
        return [outputs[key].numpy() for key in names]

    versions = {"transformers": transformers.__version__, "torch": str(torch.__version__)}
    versions |= {"revision": answer["revision"]} if answer["revision"] else {}
    is_detr = task == "detection" and architecture in _LIKE_DETR
    head = "text" if generates else "detr" if is_detr else None
    batch = 1 if generates else None
    return Model(
        name, names, run, versions, answer["sha256"], batch, {"head": head, "model": facts}
    )


def _pretrained(name: str, folder: Path, architecture: str) -> Any:
    with processors.loading(name, "model"):
        own = getattr(transformers, architecture, None)
        is_model = isinstance(own, type) and issubclass(own, transformers.PreTrainedModel)
        kind: Any = own if is_model else transformers.AutoModel
        model, report = kind.from_pretrained(
            folder, dtype=torch.float32, output_loading_info=True, **processors.OFFLINE
        )
    # wav2vec2's files leave this one out, and only training uses it.
    if missing := sorted(one for one in report["missing_keys"] if "masked_spec_embed" not in one):
        raise UserError(
            f"{name} lacks weights, which would be random. Name a whole model:", missing
        )
    return model.eval()


def _caller(name: str, model: Any, export: ScoredExport) -> Any:
    main = model.main_input_name
    taken = [main] if len(export.dtypes) == 1 else list(inspect.signature(model.forward).parameters)
    if main not in (names := paired_inputs(taken, export)):
        raise misfit(name, main, export)

    def call(function: Any, batch: Mapping[str, Any], **options: Any) -> Any:
        tensors = {theirs: torch.tensor(batch[ours]) for theirs, ours in names.items()}
        widened = {k: v.float() if v.is_floating_point() else v.long() for k, v in tensors.items()}
        try:
            with torch.inference_mode():
                return function(**widened, **options)
        except (RuntimeError, ValueError, IndexError, TypeError) as error:
            raise UserError(f"{name} fails on {export} ({error!s:.200}). Check both.") from None

    return call
