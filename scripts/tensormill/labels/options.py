"""A dataset's settings that say how its labels are to be read."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class LabelOptions:
    label_column: str | None = None
    keeps_unlabelled: bool = False
    first_label: int | None = None
    multi_label: bool = False
    class_order: str | None = None
    insists_on_folders: bool = False

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "LabelOptions":
        return cls(
            settings["label_column"],
            settings["unlabelled"] == "keep",
            settings.get("first_label"),
            settings.get("multi_label", False),
            settings.get("class_order"),
            settings["labels"] == "folders",
        )
