"""What needs more than one exchange: which conversation a request continues, and what became of each call."""
