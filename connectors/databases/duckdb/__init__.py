"""DuckDB files, through DuckDB's Arrow interface."""
