"""The operators of the built-in actions."""
