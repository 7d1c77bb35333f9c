"""Live traffic: the server, the relay, the guards and the recorder. Internal: programs use `import tachograph`."""
