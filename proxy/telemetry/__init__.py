"""Readings of this machine, taken on a thread."""
