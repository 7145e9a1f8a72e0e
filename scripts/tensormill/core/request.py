"""What a job is asked to do. A rule's script, a command and the API all pass it the same thing."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Annotated, Any, Self, TypeVar, get_args, get_origin

T = TypeVar("T")
_UNTRACKED = "untracked"
# For a field that the result does not depend on, such as the folder that it is written to.
# A change to any other field makes the job stale.
Untracked = Annotated[T, _UNTRACKED]


@dataclass(frozen=True, kw_only=True)
class Request:
    """Each job has a subclass, whose fields may be of any type that pydantic can read from JSON.

    The plan imports these classes, so their modules must not import NumPy or a framework.
    """

    fingerprint: Untracked[str | None] = None  # the workflow's; a one-off command has none

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        from pydantic import TypeAdapter  # slow to import

        return TypeAdapter(cls).validate_python(values)

    def settings(self) -> dict[str, Any]:
        """The fields that the result depends on, as JSON would hold them."""
        return self._as_json(
            [field.name for field in fields(self) if not _is_untracked(field.type)]
        )

    def as_json(self) -> dict[str, Any]:
        return self._as_json([field.name for field in fields(self)])

    def _as_json(self, names: list[str]) -> dict[str, Any]:
        from pydantic_core import to_jsonable_python  # slow to import, and jobs rarely need it

        return {name: to_jsonable_python(getattr(self, name)) for name in names}


def _is_untracked(annotation: object) -> bool:
    return get_origin(annotation) is Annotated and _UNTRACKED in get_args(annotation)
