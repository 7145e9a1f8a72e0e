"""One rank of a preflight's model check. It runs in the Paddle env, or in the user's own."""

import sys
from pathlib import Path

from tensormill.ocr.trial.run import run_trial

run_trial(Path(sys.argv[1]), rank=int(sys.argv[2]), ranks=int(sys.argv[3]))
