"""The actions that read datasets."""
