"""What the manual's example prints, run in a user's folder."""

import json
import os
import subprocess
import sys
from pathlib import Path

question = json.loads(Path(sys.argv[1]).read_text())
env = os.environ | {"PYTHONPATH": str(Path(__file__).resolve().parents[2] / "scripts")}
command = [sys.executable, "-s", "-c", question["code"]]
printed = subprocess.check_output(command, cwd=question["folder"], env=env, text=True)
Path(sys.argv[2]).write_text(json.dumps(printed))
