"""What a capture is, how it is read, and where it is kept. Internal: programs use `import tachograph`."""
