"""List a dataset's clips, and give them their labels."""

from tensormill.audio.samples import AUDIO
from tensormill.audio.transcripts import label_clips
from tensormill.exports.jobs import list_job

list_job(AUDIO, label_clips)
