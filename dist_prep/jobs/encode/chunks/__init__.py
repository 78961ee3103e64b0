"""Encoding the chunks, and counting what they come to."""
