"""Which files are read: `walk` lists them, and `classify` says what each one is."""
