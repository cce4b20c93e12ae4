"""One module for each rule that rewrites a logical plan."""
