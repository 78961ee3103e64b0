"""From text to token ids: tokenizer files, the reference libraries, and the fast engines."""
