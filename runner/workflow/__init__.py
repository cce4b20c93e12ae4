"""Loads YAML into a validated graph of actions, and plans the datasets of that graph."""
