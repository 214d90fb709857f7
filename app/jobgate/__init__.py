"""Jobgate, an HTTP job-queue gateway. `jobgate.client` is the public Python interface; the rest is internal."""

__version__ = "0.1.0"
