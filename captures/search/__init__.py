"""Finds words in all that was said. The index names candidates, and the text itself decides."""
