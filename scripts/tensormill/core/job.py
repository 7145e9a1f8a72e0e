"""What every rule's script shares: its arguments, its log and its receipt."""

import argparse
import json
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tensormill.core import console
from tensormill.core.errors import UserError
from tensormill.core.records import write_json
from tensormill.core.run_lock import part_of_run

RECEIPT = "receipt.json"


@contextmanager
def job(
    *paths: str, path_lists: Sequence[str] = (), work_folder: str | None = None
) -> Iterator[argparse.Namespace]:
    """Parse `--log`, `--request` and a `--NAME` for each path, and report errors briefly.

    The request's `settings` and `fingerprint` become attributes too. `work_folder` names the
    argument that is this step's folder under work/. It gets a receipt once the block has
    succeeded, by which a later run knows that it is whole and what it was made from.
    """
    parser = argparse.ArgumentParser()
    parser.add_argument("--request", type=json.loads, required=True)
    for name in ("log", *paths, *([work_folder] if work_folder else [])):
        parser.add_argument(f"--{name}", type=Path, required=True)
    for name in path_lists:
        parser.add_argument(f"--{name}", type=Path, nargs="*", required=True)
    args = parser.parse_args()
    args.settings, args.fingerprint = args.request["settings"], args.request["fingerprint"]

    with console.reporting_errors(), part_of_run():
        console.copy_to(args.log)
        try:
            yield args
        except (UserError, OSError):
            raise
        except Exception:
            console.to_log(*traceback.format_exc().splitlines())
            raise
        if work_folder:
            receipt = getattr(args, work_folder) / RECEIPT
            write_json(receipt, {"fingerprint": args.fingerprint}, durable=False)
