"""Internal. What the gateway decides, as pure functions with no I/O."""
