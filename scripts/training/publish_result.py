"""Upload a result, a training's current run, or its unfinished runs."""

from pathlib import Path

from tensormill.core.job import job
from tensormill.core.ownership import work_folder
from tensormill.sources.remote.settings import Storage
from tensormill.training import publishing

with job("out") as args, work_folder(args.out, args.fingerprint):
    what, folder, to = args.settings["what"], Path(args.settings["folder"]), args.settings["to"]
    storage = Storage.from_record(args.settings["storage"])
    if what == "result":
        publishing.publish_result(folder, to, storage, args.settings["replace"])
    elif what == "run":
        publishing.publish_current_run(folder, to, storage)
    else:
        publishing.save_all_unfinished(folder, to, storage)
