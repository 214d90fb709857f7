"""Internal. The `jobgate` command."""
