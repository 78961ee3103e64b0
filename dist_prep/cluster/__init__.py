"""Ranks working together: the communicator, the guard around each phase, and shared files."""
