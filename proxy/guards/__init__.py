"""Guards that watch one reply. Those that count over a session are in captures.sessions.limits."""
