"""SQL Server, through SQLAlchemy."""
