"""MySQL and MariaDB: reads the server's text format, and loads with LOAD DATA."""
