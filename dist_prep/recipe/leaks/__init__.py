"""`--decontaminate`: `files` and `nested` read benchmarks, `references` sorts out what counts in
them, and `search` finds that in records."""
