"""Optimizes and executes logical plans. It knows no members and no actions."""
