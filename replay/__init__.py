"""Drives backends: replay, its comparison, and playback. Internal: programs use `import tachograph`."""
