"""Runs a script, as in `launch.py images/export_shard.py ...`, with the library beside this file.

So a job needs no tensormill in its env, and never takes another copy that is installed there.
"""

import atexit
import gc
import runpy
import sys
from pathlib import Path

from tensormill.core import help_texts

help_texts.are_read = False
# Starting and ending are much of a short job, and the objects that imports make are no garbage.
gc.set_threshold(50_000)
atexit.register(gc.freeze)

del sys.argv[0]
try:
    runpy.run_path(str(Path(__file__).parent / sys.argv[0]), run_name="__main__")
except KeyboardInterrupt:  # while the script was still importing
    raise SystemExit(130) from None
