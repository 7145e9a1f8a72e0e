"""One rank's process, which leaves an answer whatever goes wrong."""

from __future__ import annotations

import json
import os
import pickle
import threading
import traceback
from pathlib import Path
from typing import Any

from tensormill.ocr.trial.errors import explained
from tensormill.ocr.trial.request import REQUEST, answer_path


def run_trial(folder: Path, rank: int, ranks: int) -> None:
    """The answer holds all that was learnt before a failure, and the phase in which it came."""
    threading.Thread(target=_die_with_parent, daemon=True).start()
    answer: dict[str, Any] = {"phase": "start"}
    try:
        from tensormill.ocr.trial.attempt import attempt  # the env may lack Paddle

        attempt(pickle.loads((folder / REQUEST).read_bytes()), rank, ranks, answer)
    except (Exception, SystemExit) as error:  # a checkout can raise anything, or exit
        traceback.print_exc()
        answer["failure"] = explained(error)
        if isinstance(error, ModuleNotFoundError) and answer["phase"] != "start":
            answer["phase"] = "import"  # a checkout imports some modules only as it needs them
    unfinished = folder / f"unfinished-{rank}.json"
    unfinished.write_text(json.dumps(answer))
    unfinished.replace(answer_path(folder, rank))


def _die_with_parent() -> None:
    os.read(0, 1)  # the parent never writes, so this ends when it does
    os._exit(1)
