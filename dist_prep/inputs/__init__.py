"""Finding input files, indexing them, and reading their records in chunks."""
