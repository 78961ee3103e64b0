"""From finished chunks to published datasets."""
