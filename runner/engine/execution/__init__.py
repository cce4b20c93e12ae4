"""Compiles a plan into stages, places them and runs them."""
