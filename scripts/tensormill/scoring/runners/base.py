"""What every runner must define."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field

from tensormill.core.errors import UserError
from tensormill.core.phrases import examples
from tensormill.fields import listed
from tensormill.scoring.heads.base import Head
from tensormill.scoring.lazy import Export, Frame
from tensormill.scoring.options import ScorePart, validated_by
from tensormill.scoring.outputs import Outputs, OutputsRecord, StoredOutputs
from tensormill.scoring.signature import OutputSignature, Stated, typed_signature

TEXT = "text"  # the head of generated texts, and an output that surely is one
CUT_SHORT = b"\x17"  # ends a stored text at which the model reached its limit of tokens

ChosenOutputs = Annotated[
    tuple[str, ...],
    BeforeValidator(listed, json_schema_input_type=str | list[str]),
    Field(description="Which outputs, by number or name, in the head's order. By default all."),
]


@dataclass(frozen=True, kw_only=True)
class ModelNeeds:
    """What a task asks of a model."""

    task: str = ""  # its name, for messages
    batch: int = 1  # samples at a time. Only a row for each sample can be split safely
    timm_output: Literal["logits", "features"] | None = None  # None if timm's models are no use
    # Of transformers' models. The first two are patterns for the name of an architecture.
    architectures: str = ""  # those that do the task
    generators: str | None = None  # those that write their answer as a text
    outputs: tuple[str, ...] = ()  # by default, all
    is_backbone: bool = False  # whether to load the model without the layers of its own task
    whole_models: str | None = None  # a pattern for the architectures that keep those all the same
    takes_first_output: bool = False  # in place of `outputs`: the logits, or the tokens' vectors
    # Whether to store a language model's predictions, in place of its far larger logits.
    condenses_logits: bool = False
    language: str | None = None  # in which a generator is to write


@dataclass(frozen=True, kw_only=True)
class RunnerInputs:
    export: Export
    needs: ModelNeeds
    staged: Mapping[str, Path]  # the locations among its options, by their keys
    fetched_model: Path | None  # if it has a `hub_model`
    earlier_results: Sequence[Path]  # whose manifests may record a hub model's revision
    result: Path  # the score's, where a runner may keep a history
    threads: int
    max_entries: int
    code_revision: str | None = None  # of a user's function: see core/user_code.py
    may_use_gpu: bool = True  # false if the job was planned without one


@dataclass(frozen=True, kw_only=True)
class OutputsSource:
    """What it takes to read the outputs again."""

    folder: Path  # that `write_outputs` filled
    record: OutputsRecord
    staged: Mapping[str, Path]
    frames: Sequence[Frame]
    head: Head
    stated: Stated


class Runner(ScorePart, ABC):
    """Its `name` is also the key of its options that chooses it."""

    env: ClassVar[str]  # in envs/
    suffix: ClassVar[str | None] = None  # of the files for which `tensormill score` takes it
    runs_model: ClassVar[bool] = True  # or else it reads, where they lie, results made elsewhere
    known_heads: ClassVar[Sequence[str]] = ()  # that it may find out from the model
    untracked: ClassVar[frozenset[str]] = frozenset()  # keys that its outputs do not depend on

    class Options(ScorePart.Options):
        signature: Annotated[Any, validated_by(typed_signature, dict[str, OutputSignature])] = ()
        """What the model's file does not say of its outputs: {NAME: {layout, scale, ...}}."""

    options: Options

    @classmethod
    def problems(cls, needs: ModelNeeds, kind: str) -> Iterator[str]:
        """Why it cannot serve this task, or this kind of export."""
        return iter(())

    @classmethod
    def own_head(cls, keys: Mapping[str, Any]) -> str | None:
        """The head that a score with these keys needs, whatever the model."""
        return None

    def conflicts(self) -> Iterator[str]:
        """Why its keys do not go together."""
        return iter(())

    def relevant_needs(self, needs: ModelNeeds) -> ModelNeeds:
        """Those that its outputs depend on. A change to another runs no model again."""
        return ModelNeeds()

    @property
    def users_env(self) -> str | None:
        """The env in which it runs a user's program, as that was typed."""
        return None

    def without_secrets(self, settings: dict[str, Any]) -> dict[str, Any]:
        """A score's settings, as its manifest may show them."""
        return settings

    def hub_model(self) -> str | None:
        """A Hugging Face model to fetch first."""
        return None

    def side_files(self) -> list[Path]:
        """Those that it reads beside its locations."""
        return []

    @abstractmethod
    def write_outputs(self, inputs: RunnerInputs, out: Path) -> OutputsRecord:
        """It runs in `env`, and imports the libraries of that only here."""

    def describe(
        self, folder: Path, record: OutputsRecord, staged: Mapping[str, Path]
    ) -> tuple[OutputsRecord, Stated]:
        """What the score's keys and files say of the outputs that `write_outputs` left there."""
        typed = {output.name: output for output in self.options.signature}
        numbered = {str(number): name for number, name in enumerate(record.names)}
        for name in typed.keys() - set(record.names):
            if name not in numbered:
                raise UserError(
                    f"{record.origin} has the outputs {examples(record.names, 9)}, and no {name}. "
                    "Name those in `signature`."
                )
            typed[numbered[name]] = typed[name]
        declared = {output.name: output for output in record.signature}
        stated = Stated(
            outputs=signature_for(record.names, typed),
            declared=signature_for(record.names, declared),
            order=record.names,
        )
        return record, stated.without_bfloat16()

    def open(self, reading: OutputsSource) -> Outputs:
        return StoredOutputs(reading.folder, reading.record)


def signature_for(
    names: Sequence[str], known: Mapping[str, OutputSignature]
) -> list[OutputSignature]:
    return [known.get(name, OutputSignature()).changed(name=name) for name in names]


def several_outputs(origin: str, names: Sequence[str]) -> UserError:
    return UserError(
        f"{origin} holds the outputs {examples(sorted(names), 6)}. Choose with `output`: "
        "its number, one of these, or its name in `signature`. "
        "A model that needs all has another `task`."
    )
