"""The actions that write."""
