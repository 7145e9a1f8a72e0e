"""What every rule's script shares: its arguments and its log."""

import argparse
import json
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from tensormill.core import console
from tensormill.core.errors import UserError
from tensormill.core.request import Request
from tensormill.core.run_lock import part_of_run

R = TypeVar("R", bound=Request)


def run_job(request_type: type[R], function: Callable[[R], object]) -> None:
    """Read the `--request` that a rule passes, and call the job's function with it."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--request", type=json.loads, required=True)
    parser.add_argument("--log", type=Path, required=True)
    args = parser.parse_args()

    console.outlive_closed_pipes()
    with console.reporting_errors(), part_of_run():
        log_only = args.request.get("log_only")
        console.copy_to(args.log, log_only)
        try:
            function(request_type.from_json(args.request["fields"]))
        except (UserError, OSError):
            raise
        except Exception:
            console.to_log(*traceback.format_exc().splitlines())
            if log_only:
                raise SystemExit(1) from None
            raise
