"""List a dataset's texts, and give them their labels."""

from functools import partial

from tensormill.core.job import run_job
from tensormill.exports.prepare import listing_job
from tensormill.exports.requests import ListingRequest
from tensormill.texts.labels import label_texts
from tensormill.texts.samples import TEXTS, open_rows

run_job(ListingRequest, partial(listing_job, kind=TEXTS, label=label_texts, open_source=open_rows))
