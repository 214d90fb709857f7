"""The version of the gateway and of its Python library, which are released together."""

__version__ = "0.2.0"
