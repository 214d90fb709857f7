"""Internal. The use cases, built from the store, the signals and the rules."""
