"""One rank of a preflight's model check. The preflight starts it, in the Paddle env."""

import sys
from pathlib import Path

from tensormill.ocr.model.trial import run_trial

run_trial(Path(sys.argv[1]), rank=int(sys.argv[2]), ranks=int(sys.argv[3]))
