"""What a trial process is asked to do. It travels as YAML, as the config in it did."""

from dataclasses import asdict, dataclass
from pathlib import Path

import yaml

from tensormill.ocr.configs.document import Document

_REQUEST = "request.yml"


@dataclass(frozen=True)
class Variant:
    """The model of the user's config, or that of fixed/."""

    document: Document  # reading the samples, in small batches
    classes: list[str]  # each one's character; empty unless it reads text
    out_channels: int
    weights: list[tuple[str, str]]  # a prefix, and the file to load under it


@dataclass(frozen=True)
class Request:
    checkout: str | None
    variants: dict[str, Variant]  # `given`, which is trained, and perhaps `fixed`
    steps: int  # 0 if there is nothing to train on
    words: list[tuple[str, str]]  # images to read, with their labels

    def write(self, folder: Path) -> None:
        (folder / _REQUEST).write_text(yaml.safe_dump(asdict(self), sort_keys=False))

    @classmethod
    def read(cls, folder: Path) -> "Request":
        fields = yaml.safe_load((folder / _REQUEST).read_bytes())
        variants = {name: Variant(**one) for name, one in fields.pop("variants").items()}
        return cls(variants=variants, **fields)


def answer_path(folder: Path, rank: int) -> Path:
    return folder / f"answer-{rank}.json"
