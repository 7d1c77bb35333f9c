"""Takes snapshots in a process of its own, because reading a folder on a thread makes streams' timestamps late."""
