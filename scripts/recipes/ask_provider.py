"""Record what a provider, such as timm, says of a model's recipe."""

from tensormill.core.job import job
from tensormill.core.ownership import work_folder
from tensormill.core.records import write_json
from tensormill.recipes.providers import ANSWER, PROVIDERS

with job("out") as args, work_folder(args.out, args.fingerprint) as out:
    write_json(out / ANSWER, PROVIDERS[args.settings["provider"]].ask(args.settings["question"]))
