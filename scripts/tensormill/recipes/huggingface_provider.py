"""Hugging Face as a provider: a model's own image processor, tokenizer or feature extractor."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensormill.recipes import hub

Json = Mapping[str, Any]
MODEL = "model"  # in place of a kind of sample, to ask for the weights too


class HuggingFace:
    name = "huggingface"

    def env(self, spec: Json) -> str:
        """Image processors and Whisper's features give other bytes without PyTorch."""
        return "sequences" if self.request(spec)["kind"] == "texts" else "torch"

    def packages(self, spec: Json) -> dict[str, str]:
        more = {"texts": (), "audio": ("torch",)}.get(self.request(spec)["kind"], ("torchvision",))
        return {name: name for name in ("transformers", *more)}

    def request(self, spec: Json) -> dict[str, Any]:
        return {**spec[self.name], "options": spec["options"]}

    def watched(self, request: Json) -> list[Path]:
        return list(filter(None, [hub.local_model(request["name"])]))

    def ask(self, request: Json, out: Path) -> dict[str, Any]:
        found = hub.fetch(request["name"], out, with_weights=request["kind"] == MODEL)
        if request["kind"] == MODEL:
            return found
        from tensormill.recipes import processors

        folder, path = hub.files_of(found, out), found.pop("path")
        recipe = processors.settle(request["kind"], folder, found | request["options"])
        return {
            "steps": {self.name: recipe, "model": hub.model_facts(folder)},
            "versions": processors.versions(request["kind"]),
            "path": path,
        }

    def model(self, spec: Json) -> str:
        return str(spec[self.name]["name"])
