"""Findings: what is wrong with a request or its reply, and whose fault it is."""
