"""The `ocr` section."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import AfterValidator, Field

from tensormill.fields import AnyLocation, Count, Section, TypedPath
from tensormill.ocr.requests import PreflightRequest
from tensormill.sources.location import Location

_SIGNED_ADDRESS = re.compile(r"://([^/]*@|.*\?)")


def _text_encoding(value: str) -> str:
    try:
        if "a\t\n".encode(value) == b"a\t\n":
            return value
    except (LookupError, ValueError):
        pass
    raise ValueError(f"'{value}' is no encoding that keeps ASCII; try gbk, big5, cp932 or cp1252")


def _without_secrets(overrides: dict[str, Any]) -> dict[str, Any]:
    for key, value in overrides.items():
        if _SIGNED_ADDRESS.search(str(value)):
            raise ValueError(
                f"{key} is an address that may hold a secret, and it would never be fetched; "
                "download the file and give its path"
            )
    return overrides


class Preflight(Section):
    """A PaddleOCR fine-tuning to check."""

    source: AnyLocation
    """The folder or archive where the PaddleOCR config's relative paths start."""
    config: TypedPath
    """PaddleOCR's config, as a path from `source`."""
    overrides: Annotated[dict[str, Any], AfterValidator(_without_secrets)] = {}
    """What you would give to -o, such as {Global.pretrained_model: pre/best_accuracy}."""
    ranks: Annotated[Count, Field(le=4096)] = 1
    """The number of cards that training will use."""
    steps: Annotated[Count, Field(le=1000)] = 3
    """Training steps that the model check takes."""
    check_model: bool = True
    """false leaves out the model check, and with it the Paddle env."""
    checkout: AnyLocation | None = None
    """Your PaddleOCR folder, to build any architecture with. Its code is run."""
    python: TypedPath | None = None
    """The Python of the env that you train in, or that env's folder, to run the model check in."""
    strict: bool = False
    """true fails the preflight unless the config, data, weights and model were all checked."""
    pretrained_dict: TypedPath | None = None
    """The weights' own dictionary, as a path from `source`, if it is not the config's."""
    label_encoding: Annotated[str, AfterValidator(_text_encoding)] | None = None
    """Of labels that are not UTF-8. By default, GBK or Western."""

    def locations(self) -> Iterator[tuple[str, Location]]:
        yield "source", self.source.plain()
        if self.checkout:
            yield "checkout", self.checkout.plain()

    def request(
        self, *, out: Path, source: Path, checkout: Path | None, are_staged: bool
    ) -> PreflightRequest:
        """`source` and `checkout` are where those locations are on the disk."""
        return PreflightRequest(
            out=out,
            source=source,
            checkout=checkout,
            are_staged=are_staged,
            inside=self.source.plain().inside,
            checkout_inside=self.checkout.plain().inside if self.checkout else None,
            config=self.config,
            overrides=[self.override_words()],
            ranks=self.ranks,
            steps=self.steps,
            check_model=self.check_model,
            python=self.python,
            strict=self.strict,
            pretrained_dict=self.pretrained_dict,
            label_encoding=self.label_encoding,
        )

    def override_words(self) -> list[str]:
        """As -o takes them."""
        return [f"{key}={_as_yaml(key, value)}" for key, value in self.overrides.items()]


def _as_yaml(key: str, value: Any) -> str:
    if isinstance(value, str) and value.startswith(("[", "{")):
        return value
    # config.yaml's values are all read as text, and classes named 0 and 180 must stay text.
    if not key.endswith("label_list"):
        value = _typed(value)
    # As an item of a list, any value is written on one line, with no marker of a document's end.
    text = yaml.safe_dump([value], default_flow_style=True, allow_unicode=True, width=10**9)
    return text.strip().removeprefix("[").removesuffix("]")


def _typed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_typed, value))
    if isinstance(value, str) and re.fullmatch(r"[\w.+-]{1,100}", value):
        try:
            parsed = yaml.safe_load(value)
        except ValueError:  # it looks like a date
            return value
        return parsed if isinstance(parsed, int | float) else value
    return value
