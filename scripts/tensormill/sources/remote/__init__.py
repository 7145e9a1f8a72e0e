"""Fetching from buckets and web servers. Planning imports only what needs no client."""
