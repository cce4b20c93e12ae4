"""Datasets, whose members are each both a file and a table."""
