"""List a dataset's images, and give them their labels."""

from functools import partial

from tensormill.core.job import run_job
from tensormill.exports.prepare import listing_job
from tensormill.exports.requests import ListingRequest
from tensormill.images.samples import IMAGES
from tensormill.labels.assign import label_images

run_job(ListingRequest, partial(listing_job, kind=IMAGES, label=label_images))
