"""The << >> templates: parsing, sandboxed evaluation, and the values that they can access."""
