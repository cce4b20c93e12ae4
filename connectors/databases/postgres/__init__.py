"""PostgreSQL: reads through ADBC in one exported snapshot, and loads with COPY."""
