"""A *group* is all the datasets of one job: by key, by partition and by side of the holdout.

Only this package knows how they are named. A single dataset is a group of one.
"""
