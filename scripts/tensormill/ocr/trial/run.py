"""One rank's process, which leaves an answer whatever goes wrong, even if Paddle is missing."""

from __future__ import annotations

import json
import os
import pickle
import sys
import threading
import traceback
from dataclasses import asdict
from pathlib import Path

from tensormill.ocr.trial.protocol import REQUEST_FILE, TrialAnswer, answer_path, explained


def run_trial(folder: Path, rank: int, ranks: int) -> None:
    threading.Thread(target=_die_with_parent, daemon=True).start()
    answer = TrialAnswer()
    try:
        from tensormill.ocr.trial.attempt import attempt

        request = pickle.loads((folder / REQUEST_FILE).read_bytes())
        attempt(request, rank, ranks, answer)
    except (Exception, SystemExit) as error:  # a checkout can raise anything, or exit
        traceback.print_exc()
        answer.failure = explained(error)
        if isinstance(error, ModuleNotFoundError) and answer.phase != "start":
            answer.phase = "import"  # a checkout imports some modules only as it needs them
    answer.module_files = _module_files()
    unfinished = folder / f"unfinished-{rank}.json"
    unfinished.write_text(json.dumps(asdict(answer)))
    unfinished.replace(answer_path(folder, rank))


def _module_files() -> list[str]:
    """Without tensormill's own, which the job's fingerprint covers."""
    files = []
    for name, module in list(sys.modules.items()):
        # From its dict, since asking for an attribute may make a lazy module load.
        file = getattr(module, "__dict__", {}).get("__file__")
        is_ours = name.partition(".")[0] in ("tensormill", "__main__", "__mp_main__")
        if isinstance(file, str) and os.path.isabs(file) and not is_ours:
            files.append(file)
    return files


def _die_with_parent() -> None:
    os.read(0, 1)  # the parent never writes, so this ends when it does
    os._exit(1)
