"""The working folder as it stood at each turn, in a git directory for each session."""
