"""Internal. The `jobgate` command: its entry point, what all commands share, and a package for each subject."""
