"""Where bytes are kept: `store` lists and reads them, and `files` writes local ones."""
