"""Producers and workers in Python."""
