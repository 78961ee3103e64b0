"""All the C. It is optional: without a compiler, the reference libraries and NumPy stand in."""
