"""Where bytes are kept. `store` reads and `writing` writes, on a disk or at a URL alike."""
