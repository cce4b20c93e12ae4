"""Database sources and sinks. The modules here are dialect-neutral, and each subpackage implements one dialect."""
