"""Snowflake, through SQLAlchemy."""
