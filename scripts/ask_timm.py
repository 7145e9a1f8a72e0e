"""Record the data settings of a pretrained timm model."""

from tensormill.core.job import job
from tensormill.core.records import write_json
from tensormill.images.target import TIMM_SETTINGS
from tensormill.recipes.timm_provider import data_config

with job(work_folder="out") as args:
    write_json(args.out / TIMM_SETTINGS, data_config(**args.settings))
