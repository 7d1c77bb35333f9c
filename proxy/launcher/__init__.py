"""Starts an agent so that its traffic goes through the proxy."""
