"""How every job's files get their final names: the work folder, two targets and two commits."""
