"""Bytes on disk: one module a format, with the writer beside the reader."""
