"""The expressions of `--where` and its like."""
