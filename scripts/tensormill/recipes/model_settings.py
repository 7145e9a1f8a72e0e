"""Reading one of the JSON files that come with a Hugging Face model."""

import json
from pathlib import Path
from typing import Any

from tensormill.core.errors import UserError


def read_settings(path: Path) -> dict[str, Any]:
    """Empty if the model has no such file."""
    try:
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except (ValueError, TypeError, RecursionError):
        raise damaged(path) from None


def damaged(path: Path) -> UserError:
    return UserError(f"{path} is damaged. Download or save the model again.")
