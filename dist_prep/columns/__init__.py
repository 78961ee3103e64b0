"""Values of many documents in flat arrays, so that none needs a Python object."""
