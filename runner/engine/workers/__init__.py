"""Pools of threads, processes and Ray workers."""
