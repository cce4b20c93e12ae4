"""Intermediate data: blocks, their store and their statistics."""
