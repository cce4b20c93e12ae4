"""Value conversions: type inference, exact casts, and conversion to and from JSON, text and Python objects."""
