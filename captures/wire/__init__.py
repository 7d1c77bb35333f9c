"""Bytes in, requests and replies out. Nothing here does I/O."""
