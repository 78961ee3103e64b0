"""The jobs that only read a dataset."""
