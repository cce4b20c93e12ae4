"""Databricks, through SQLAlchemy."""
