"""What stops a gateway or a relay from starting."""


class StartupError(Exception):
    """The message is one line that says why, and what to do."""
