"""Runtimes that execute the exported networks."""
