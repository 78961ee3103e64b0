"""What a finished dataset is: its manifest, its shards, its group, and the job that made it."""
