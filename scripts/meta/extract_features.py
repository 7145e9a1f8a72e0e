"""Compute the features of one shard of a dataset."""

from tensormill.core.job import run_job
from tensormill.meta.extract import extract_features
from tensormill.meta.requests import ExtractFeaturesRequest

run_job(ExtractFeaturesRequest, extract_features)
