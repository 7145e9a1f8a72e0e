"""Proving an export: parity, accuracy, device results, diff and the report."""
