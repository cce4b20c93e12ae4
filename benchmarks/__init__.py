"""Compares the runner with other tools, each as a separate process. See docs/performance.md."""
