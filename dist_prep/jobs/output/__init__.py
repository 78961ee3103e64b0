"""What jobs share on the way out: the work folder, the parallel merge, and publishing."""
