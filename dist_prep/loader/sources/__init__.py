"""Where the loader's documents come from: one file for each kind."""
