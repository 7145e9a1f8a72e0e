"""List a dataset's images, and give them their labels."""

from tensormill.exports.jobs import list_job
from tensormill.images.samples import IMAGES
from tensormill.labels.assign import label_images

list_job(IMAGES, label_images)
