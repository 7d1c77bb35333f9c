"""From the rows of a run to its figures, verdicts, gates and receipt."""
