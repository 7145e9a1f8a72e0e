"""Settle an export's steps, and check that the disk has room for it."""

from tensormill.core.job import job
from tensormill.core.records import read_json
from tensormill.images.listing import Listing
from tensormill.images.prepare import TIMM_SETTINGS, prepare_export

with job("listing", path_lists=["timm"], work_folder="out") as args:
    timm = read_json(args.timm[0] / TIMM_SETTINGS) if args.timm else None
    prepare_export(Listing.read(args.listing), args.out, timm=timm, **args.settings)
