"""Batches of rows, their provenance, and column projections."""
