"""Serves a recorded session as if it were a backend."""
