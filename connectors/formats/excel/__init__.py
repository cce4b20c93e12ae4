"""Excel workbooks (.xlsx), read-only."""
