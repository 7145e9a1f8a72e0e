"""The `images` section."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from tensormill.config.fields import ANY_CASE, AnyLocation, Count, Name, Section, TypedPath
from tensormill.images.recipe import DEFAULT_PRESET
from tensormill.images.runner_lists import fits_a_column

MAX_SHARDS = 10_000


def _info_prefix(value: str) -> str:
    if not fits_a_column(value):
        raise ValueError("a space would shift the columns of the .info file; choose another folder")
    return value


class Dataset(Section):
    """Images to export."""

    source: AnyLocation
    """A folder or an archive of images."""
    labels: Literal["none"] | None = None
    """By default labels come from class folders, if there are any."""
    recipes: Annotated[list[Name], Field(min_length=1)] = [DEFAULT_PRESET]
    """Each gives one result folder."""
    shards: Annotated[Count, Field(le=MAX_SHARDS, json_schema_extra={"maximum": MAX_SHARDS})] = 8
    """Jobs for each recipe. The bytes never depend on it."""
    on_error: Annotated[Literal["fail", "skip"], ANY_CASE] = "fail"
    """Whether an unusable image fails the run or goes to rejects.tsv."""
    info_prefix: Annotated[TypedPath, AfterValidator(_info_prefix)] | None = None
    """The folder that will hold the .bin files on the target board."""
