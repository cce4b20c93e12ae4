"""Reads and writes files of any format in any store."""
