"""Bring the parity and scores in an export's report.html up to date."""

from tensormill.core.job import run_job
from tensormill.reports.checks import UpdateReportRequest
from tensormill.reports.page import update_report

run_job(UpdateReportRequest, update_report)
