"""The expression language of `filter`, `derive` and `check`: parsing, analysis and evaluation on Arrow arrays."""
