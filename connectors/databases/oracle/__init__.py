"""Oracle, through SQLAlchemy."""
