"""Put features and splits in their result folder, and write its manifest."""

from tensormill.core.job import run_job
from tensormill.meta.assemble import assemble_meta
from tensormill.meta.requests import AssembleMetaRequest

run_job(AssembleMetaRequest, assemble_meta)
