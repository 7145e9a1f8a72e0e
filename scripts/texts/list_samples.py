"""List a dataset's texts, and give them their labels."""

from tensormill.exports.jobs import list_job
from tensormill.texts.labels import label_texts
from tensormill.texts.samples import TEXTS, open_rows

list_job(TEXTS, label_texts, open_rows)
