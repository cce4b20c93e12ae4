"""BigQuery, through SQLAlchemy."""
