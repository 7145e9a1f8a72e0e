"""Give a training a complete run: the one that it has, or a new one."""

from tensormill.core.job import job
from tensormill.training.definition import Training, take_carried_env
from tensormill.training.launch import train
from tensormill.training.sealing import make_current

with job("result") as args:
    env = take_carried_env(args.settings["carrier"])
    training = Training.from_record(args.settings["training"], env)
    run = train(training, args.result, may_reuse=lambda _: not args.settings["again"])
    if not run.is_complete:
        raise SystemExit(run.exit_status)
    make_current(run, args.fingerprint)
