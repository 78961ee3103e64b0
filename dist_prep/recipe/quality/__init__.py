"""Judging, scoring and masking texts: `--filter`, `_stats`, `--score` and `--redact`."""
