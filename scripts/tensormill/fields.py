"""The kinds of value that sections share."""

import codecs
import re
import shlex
import unicodedata
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    model_validator,
)
from pydantic.fields import FieldInfo

from tensormill.core import help_texts, placeholders
from tensormill.sources.location import Location
from tensormill.sources.remote.address import checked_address, is_bucket, is_remote, public_form
from tensormill.sources.sniff import is_archive_name

NAME_PATTERN = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}"
FUNCTION_PATTERN = r".+\.py:\w+"
_SIZE = re.compile(
    r"(?i)\s*(?P<number>\d{1,20}(?:\.\d+)?)\s*(?:(?P<prefix>[kmgt])(?P<binary>i?)b?|b)\s*"
)
_POWERS = {"k": 1, "m": 2, "g": 3, "t": 4}
_THREADS_ON_A_CLUSTER = 4
_ALL_CORES = 4096  # Snakemake cuts a job's threads down to --cores


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=help_texts.are_read,
        coerce_numbers_to_str=True,
    )

    @classmethod
    def all_fields(cls) -> Mapping[str, FieldInfo]:
        """Every key that it may have. A section that is composed of parts adds theirs."""
        return cls.model_fields

    @model_validator(mode="before")
    @classmethod
    def _blank_means_default(cls, value: Any) -> Any:
        if value is None:
            return {}
        if not isinstance(value, dict):
            return value
        # A blank key that is not known stays, so that it is refused.
        return {
            key: item
            for key, item in value.items()
            if item is not None or key not in cls.model_fields
        }


def _name(value: str) -> str:
    if not re.fullmatch(NAME_PATTERN, value):
        raise ValueError(
            "a name becomes a folder that device runners must accept, so use up to 100 of "
            "A-Z a-z 0-9 _ . - and start with a letter or digit"
        )
    return value


def listed(value: Any) -> Any:
    """For a key that takes one value or several."""
    return value if isinstance(value, list | tuple) else [value]


def _not_boolean(value: Any) -> Any:
    """pydantic would take `true` for the number 1, and refuses it as text."""
    return str(value).lower() if isinstance(value, bool) else value


def _folded(value: Any) -> Any:
    return unicodedata.normalize("NFKC", value).strip().lower() if isinstance(value, str) else value


def _byte_count(value: Any) -> Any:
    """A size such as 500 GB or 2 GiB becomes a number."""
    size = _SIZE.fullmatch(value) if isinstance(value, str) else None
    if not size:
        return _not_boolean(value)
    base = 1024 if size["binary"] else 1000
    power = _POWERS[size["prefix"].lower()] if size["prefix"] else 0
    return round(float(size["number"]) * base**power)


def _typed_path(value: str) -> str:
    if not value.strip():
        raise ValueError("is empty; give a path")
    if re.search(r"[\x00-\x1f\x85\u2028\u2029]", value):
        shown = "the address" if is_remote(value) else repr(value)  # it may hold a password
        raise ValueError(
            f"{shown} has a control character. Inside double quotes YAML reads a backslash as "
            "an escape: use single quotes or forward slashes"
        )
    return value


def _path_or_address(value: str) -> str:
    return checked_address(value) if is_remote(value) else value


def _writable(value: str) -> str:
    if is_remote(value) and not is_bucket(value):
        raise ValueError("a web address cannot be written to; use s3://, obs:// or a folder")
    return value


def _inside(value: str) -> str:
    parts = [part for part in value.replace("\\", "/").split("/") if part not in ("", ".")]
    if ".." in parts:
        raise ValueError("must stay inside the location; remove the '..'")
    return "/".join(parts)


def _sha256(value: str) -> str:
    digest = value.strip().lower().removeprefix("sha256:")
    if not re.fullmatch("[0-9a-f]{64}", digest):
        md5 = " (32 is an MD5)" if len(digest) == 32 else ""
        raise ValueError(f"expected 64 hexadecimal digits, got {len(digest)} characters{md5}")
    return digest


def _encoding(value: str) -> str:
    try:
        b"a.".decode(value)
    except (LookupError, ValueError):
        raise ValueError(f"'{value}' is no encoding; try gbk, big5, cp932 or cp437") from None
    return codecs.lookup(value).name


ANY_CASE = BeforeValidator(_folded)  # for a Literal of lower-case words
DeviceChoice = Annotated[Literal["auto", "cpu", "cuda"], ANY_CASE]
Name = Annotated[str, AfterValidator(_name)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_not_boolean)]
ByteCount = Annotated[
    int, Field(ge=1), BeforeValidator(_byte_count, json_schema_input_type=int | str)
]
TypedPath = Annotated[str, AfterValidator(_typed_path)]
_PathOrAddress = Annotated[TypedPath, AfterValidator(_path_or_address)]
Destination = Annotated[_PathOrAddress, AfterValidator(_writable)]


class LongLocation(Section):
    """A folder, a file or an archive, with more said about it."""

    url: _PathOrAddress
    """A path from the working directory, or an s3://, obs://, hf:// or https:// address."""
    sha256: Annotated[str, AfterValidator(_sha256)] | None = None
    """Checked before a file or an archive is used."""
    inside: Annotated[TypedPath, AfterValidator(_inside)] | None = None
    """The part to use, as a path inside the folder or archive."""
    encoding: Annotated[str, AfterValidator(_encoding)] | None = None
    """Of an archive's entry names, a label file or a class list. By default it is detected."""

    _secret_url: str | None = PrivateAttr(None)

    @model_validator(mode="after")
    def _set_secrets_aside(self) -> Self:
        """Settings are dumped into command lines and manifests, so `url` must be fit to show."""
        shown = public_form(self.url) if is_remote(self.url) else self.url
        if shown != self.url:
            self._secret_url = self.url
            self.__dict__["url"] = shown  # the model is frozen
        return self

    def plain(self) -> Location:
        return Location(**self.model_dump(), secret_url=self._secret_url)


def _long_form(value: Any) -> Any:
    if isinstance(value, dict | LongLocation):
        return value
    if isinstance(value, list):
        raise ValueError("expected one path, got a list")
    return {"url": str(value)}


AnyLocation = Annotated[
    LongLocation, BeforeValidator(_long_form, json_schema_input_type=str | LongLocation)
]


def needs_staging(location: LongLocation) -> bool:
    return is_remote(location.url) or is_archive_name(location.url) or bool(location.sha256)


class DatasetSource(LongLocation):
    """A location, to which more archives may be joined."""

    also: list[AnyLocation] = []
    """More files of the same dataset. `inside` applies to all of them together."""

    @model_validator(mode="after")
    def _one_inside(self) -> Self:
        if any(other.inside or other.encoding for other in self.also):
            raise ValueError("give `inside` and `encoding` once, with the first file")
        return self

    def plain(self) -> Location:
        own = Location(**self.model_dump(exclude={"also"}), secret_url=self._secret_url)
        return replace(own, others=tuple(other.plain() for other in self.also)).expanded()


def _first_and_others(value: Any) -> Any:
    """Of a list of locations, the first becomes `url` and the others `also`."""
    urls = value.get("url") if isinstance(value, dict) else None
    if isinstance(urls, list) and urls:
        first, *others = urls
        return value | {"url": first, "also": others}
    if isinstance(value, list) and value:
        first, *others = value
        return _long_form(first) | {"also": others}
    return _long_form(value)


_Source = str | DatasetSource
OneOrMoreLocations = Annotated[
    DatasetSource,
    BeforeValidator(_first_and_others, json_schema_input_type=_Source | list[_Source]),
]


# For a command of the user's.


def command_word(value: Any) -> Any:
    """YAML reads a {data} without quotes as a mapping, which can mean nothing else here."""
    if isinstance(value, dict) and list(value.values()) == [None]:
        return f"{{{next(iter(value))}}}"
    if isinstance(value, str) and "\0" in value:
        raise ValueError("has a NUL character, which no program can be given. Remove it")
    return str(value).lower() if isinstance(value, bool) else value


def _arguments(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    try:
        words = shlex.split(value)
    except ValueError:
        words = value.split()
    if any(re.search(r"[|&;<>$*\n]", word) for word in words) or "\n" in value.strip():
        words = ["bash", "-c", value.strip()]
    listed = ", ".join(word if re.fullmatch(r"[\w./-]+", word) else repr(word) for word in words)
    raise ValueError(f"expected a list, since no shell reads it. Did you mean [{listed}]?")


def _variable(name: str) -> str:
    if not re.fullmatch(placeholders.NAME, name):
        raise ValueError("use A-Z a-z 0-9 _ for this name, and do not start with a digit")
    return name


def _enough_memory(size: int) -> int:
    if size < 10**8:
        raise ValueError(f"{size:,} bytes is too little. Give a unit, as in 16 GB")
    return size


_Word = Annotated[str, BeforeValidator(command_word)]
Variable = Annotated[str, AfterValidator(_variable)]
VariableValue = Annotated[
    _Word,
    BeforeValidator(
        lambda value: "" if value is None else value, json_schema_input_type=str | float | bool
    ),
]
CommandLine = Annotated[
    list[_Word],
    Field(min_length=1),
    BeforeValidator(_arguments, json_schema_input_type=list[str | float | bool]),
]
Variables = Annotated[
    list[Variable], BeforeValidator(listed, json_schema_input_type=str | list[str])
]


class Resources(Section):
    """What the command asks a cluster for. Changing these starts no new run."""

    threads: Count | None = None
    """By default 4 on a cluster, and all of --cores elsewhere."""
    memory: Annotated[ByteCount, AfterValidator(_enough_memory)] = 8 * 10**9
    """A size such as 64 GB."""
    hours: Annotated[float, Field(gt=0, le=10_000)] = 24
    """The job's time limit."""
    gpus: Annotated[int, Field(ge=0)] = 0
    """On one node."""

    def thread_count(self, is_on_cluster: bool) -> int:
        return self.threads or (_THREADS_ON_A_CLUSTER if is_on_cluster else _ALL_CORES)
