"""The loader under each trainer. Users import these by the shorter paths in `loader`."""
