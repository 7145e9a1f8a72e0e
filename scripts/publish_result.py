"""Upload a result, a training's current run, or its unfinished runs."""

from pathlib import Path

from tensormill.core.job import job
from tensormill.sources.remote.settings import Storage
from tensormill.training import publishing

with job(work_folder="out") as args:
    kind, folder, to = args.settings["kind"], Path(args.settings["folder"]), args.settings["to"]
    storage = Storage.from_record(args.settings["storage"])
    if kind == "result":
        publishing.publish_result(folder, to, storage, args.settings["replace"])
    elif kind == "run":
        publishing.publish_current_run(folder, to, storage)
    else:
        publishing.save_all_unfinished(folder, to, storage)
