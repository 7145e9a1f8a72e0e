"""Fail if a score does not meet `require`, or is of the wrong images."""

from tensormill.core.job import job
from tensormill.core.ownership import work_folder
from tensormill.core.records import read_json
from tensormill.scoring.proofs import SCORE, require_passed

with job("score", "out") as args, work_folder(args.out, args.fingerprint):
    require_passed(args.score, read_json(args.score / SCORE))
