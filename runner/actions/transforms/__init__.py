"""The actions that transform datasets."""
