"""From a record to its document. `encode`, `verify --source` and the loader all go this way."""
