"""A pretrained transformers model, loaded from a folder with no network and no remote code."""

import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tensormill.core.console import say
from tensormill.core.errors import UserError
from tensormill.core.gpu import Device
from tensormill.fields import Count, TypedPath
from tensormill.recipes import hub
from tensormill.recipes.providers import read_resolved
from tensormill.recipes.vocabularies import with_generator
from tensormill.scoring.heads.detr_models import ARCHITECTURES
from tensormill.scoring.lazy import Array, Export, np
from tensormill.scoring.outputs import OutputsRecord
from tensormill.scoring.runners.base import TEXT, ChosenOutputs, ModelNeeds, RunnerInputs
from tensormill.scoring.runners.feed import dequantised
from tensormill.scoring.runners.generating import Writer
from tensormill.scoring.runners.predict import (
    Batch,
    GpuRunner,
    LoadedModel,
    failure,
    misfit,
    output_names,
    paired_inputs,
    weight_bytes,
)

_MAX_BATCH_BYTES = 1 << 26  # of outputs. A language model's logits for one text may be more
_POOLER = "pooler_output"


class HuggingFaceRunner(GpuRunner):
    name = "huggingface"
    env = "torch"
    gpu_env = "torch-cuda"
    known_heads = ("detr", TEXT)

    class Options(GpuRunner.Options):
        huggingface: TypedPath
        """A pretrained transformers model: NAME or NAME@REVISION on the hub, or a folder."""
        output: ChosenOutputs = ()
        beams: Count | None = None
        """For a model that generates text; 1 is greedy. By default as the model's files say."""
        max_new_tokens: Count | None = None
        """At which a generated text is stopped. By default the model's own limit, or else 400."""

    options: Options

    def relevant_needs(self, needs: ModelNeeds) -> ModelNeeds:
        return replace(needs, batch=self.options.batch or needs.batch)

    def hub_model(self) -> str:
        return self.options.huggingface

    def load(self, inputs: RunnerInputs) -> LoadedModel:
        import torch
        import transformers

        from tensormill.core.torch_gpu import on_device, torch_device
        from tensormill.recipes import processors

        assert inputs.fetched_model is not None
        export, needs = inputs.export, inputs.needs
        resolved = read_resolved(inputs.fetched_model)
        name = resolved["name"]
        folder = hub.files_of(resolved, inputs.fetched_model)
        facts = hub.model_facts(folder)
        architecture = facts["architecture"] or ""
        if not (self.options.output or re.search(needs.architectures, architecture)):
            raise UserError(
                f"{name} is a {architecture or 'model with no task'}, which does not do "
                f"{needs.task}. Check `task`, or name a fine-tuned model."
            )
        device = torch_device(self.choice(inputs), name)
        # AutoModel would add a decoder to a T5EncoderModel.
        is_bare = needs.is_backbone and not architecture.endswith("EncoderModel")
        if needs.whole_models and re.search(needs.whole_models, architecture):
            is_bare = False
        wanted = self.options.output or (("0",) if needs.takes_first_output else needs.outputs)
        model, has_pooler = _pretrained(
            name, folder, "" if is_bare else architecture, uses_pooler=_POOLER in wanted
        )
        model = on_device(name, model, device)
        made_for = export.provided.get("huggingface", {}).get("name", name)
        if made_for != name:
            say(
                f"{export.folder} was made for {made_for}. Check that {name} takes the same inputs."
            )
        call = _Caller(name, model, export, device)

        versions = {"transformers": transformers.__version__, "torch": str(torch.__version__)}
        if resolved["revision"]:
            versions["revision"] = resolved["revision"]
        record = OutputsRecord(
            origin=name,
            sha256=resolved["sha256"],
            names=[],
            versions=versions,
            model=facts,
            model_sha256=resolved["sha256"],
            model_bytes=weight_bytes(model),
            device=device,
        )
        if needs.generators and re.search(needs.generators, architecture):
            tokenizer = processors.tokenizer(folder, resolved)
            options = self.options
            writer = Writer(name, model, tokenizer, needs, options.beams, options.max_new_tokens)

            def generate(batch: Batch) -> Sequence[Array]:
                [ids] = call(model.generate, batch, **writer.options)
                return [np.frombuffer(writer.text(ids.tolist()), np.uint8)]

            record = replace(
                record,
                names=output_names(name, [TEXT], options.output),
                head=TEXT,
                model=with_generator(facts, folder, lambda: tokenizer),
            )
            # One at a time, as the rounding in a batch may change a close choice of token.
            return LoadedModel(record, generate, fixed_batch=1)
        for key in ("beams", "max_new_tokens"):
            if getattr(self.options, key):
                raise UserError(f"{name} generates no text for {needs.task}. Remove `{key}`.")

        first = {key: tensor[None] for key, tensor in export.tensors(export.samples[0]).items()}
        given = call.forward(first)
        if not has_pooler:
            given.pop(_POOLER, None)
        names = output_names(name, list(given), wanted)

        def run(batch: Batch) -> Sequence[Array]:
            outputs = call.forward(batch)
            return [outputs[key].cpu().numpy() for key in names]

        head = "detr" if architecture in ARCHITECTURES else None
        batch_bytes = needs.batch * sum(given[key].nbytes for key in names)
        is_large = batch_bytes > _MAX_BATCH_BYTES and not self.options.batch
        return LoadedModel(
            replace(record, names=names, head=head), run, fixed_batch=1 if is_large else None
        )


def _pretrained(name: str, folder: Path, architecture: str, uses_pooler: bool) -> tuple[Any, bool]:
    """The model, and whether its files have the weights of any pooler that it has."""
    import torch
    import transformers

    from tensormill.recipes import processors

    with processors.loading(name, "model"):
        own = getattr(transformers, architecture, None)
        is_model = isinstance(own, type) and issubclass(own, transformers.PreTrainedModel)
        model_class: Any = own if is_model else transformers.AutoModel
        model, report = model_class.from_pretrained(
            folder, dtype=torch.float32, output_loading_info=True, **processors.OFFLINE
        )
    # wav2vec2's files leave this one out, and only training uses it.
    missing = sorted(key for key in report["missing_keys"] if "masked_spec_embed" not in key)
    # A masked language model's files have none, and its hidden states do not pass through it.
    pooler = [key for key in missing if key.startswith("pooler.")]
    if missing and (uses_pooler or missing != pooler):
        raise UserError(
            f"{name} lacks weights, which would be random. Name a whole model:", missing
        )
    return model.eval(), not pooler


class _Caller:
    """Gives a batch to one of a model's methods, in the names and types that it takes."""

    def __init__(self, name: str, model: Any, export: Export, device: Device) -> None:
        self._name = name
        self._export = export
        self._device = device
        self._model = model
        self._parameters = list(inspect.signature(model.forward).parameters)
        taken = self._parameters if len(export.dtypes) > 1 else [model.main_input_name]
        self._our_names = paired_inputs(taken, export)
        if model.main_input_name not in self._our_names:
            raise misfit(name, model.main_input_name, export)

    def forward(self, batch: Batch) -> dict[str, Any]:
        """The outputs that are tensors."""
        import torch

        options: dict[str, Any] = {}
        if "use_cache" in self._parameters:
            options["use_cache"] = False
        if self._needs_positions():
            mask = batch[self._our_names["attention_mask"]]
            positions = np.maximum(np.cumsum(mask != 0, axis=-1) - 1, 0)
            options["position_ids"] = torch.tensor(positions, device=self._device)
        outputs = self(self._model, batch, **options)
        return {key: value for key, value in outputs.items() if torch.is_tensor(value)}

    def _needs_positions(self) -> bool:
        """Without them, a language model would count the padding on the left as positions."""
        return (
            self._export.provided.get("huggingface", {}).get("pad_side") == "left"
            and self._model.can_generate()
            and "attention_mask" in self._our_names
            and "position_ids" in self._parameters
            and "position_ids" not in self._our_names
        )

    def __call__(self, method: Callable[..., Any], batch: Batch, **options: Any) -> Any:
        import torch

        tensors = {}
        try:
            for theirs, ours in self._our_names.items():
                tensor = torch.tensor(dequantised(self._export, batch[ours]))
                dtype = torch.float32 if tensor.is_floating_point() else torch.int64
                tensors[theirs] = tensor.to(self._device, dtype)
            with torch.inference_mode():
                return method(**tensors, **options)
        except (RuntimeError, ValueError, IndexError, TypeError) as error:
            raise failure(self._name, self._export, f"{error!s:.200}", self._device) from None
