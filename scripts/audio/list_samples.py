"""List a dataset's clips, and give them their labels."""

from functools import partial

from tensormill.audio.labels import label_clips
from tensormill.audio.samples import AUDIO, open_clips
from tensormill.core.job import run_job
from tensormill.exports.prepare import listing_job
from tensormill.exports.requests import ListingRequest

run_job(ListingRequest, partial(listing_job, kind=AUDIO, label=label_clips, open_source=open_clips))
