"""Record what a provider, such as timm, says of a recipe, and keep the files that go with it."""

from tensormill.core.job import job
from tensormill.core.ownership import work_folder
from tensormill.core.records import write_json
from tensormill.recipes.providers import ANSWER, PROVIDERS

with job("out") as args, work_folder(args.out, args.fingerprint) as out:
    provider = PROVIDERS[args.settings["provider"]]
    write_json(out / ANSWER, provider.ask(args.settings["question"], out))
