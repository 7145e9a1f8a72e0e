"""Moved to result.py."""

from tensormill.ocr.result import FIXED, FIXED_CONFIG, REPORT_JSON, SUMMARY

__all__ = ["FIXED", "FIXED_CONFIG", "REPORT_JSON", "SUMMARY"]
