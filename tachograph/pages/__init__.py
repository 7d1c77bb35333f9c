"""Reports and the live monitor. Both draw the same facts with the same templates."""
