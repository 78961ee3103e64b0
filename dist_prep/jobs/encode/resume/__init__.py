"""Finished work that outlives a run, and whether the next run may use it."""
