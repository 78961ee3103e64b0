"""Conversations: their messages, the model's template, and the loss mask."""
