"""The fault suite. docs/fault-testing.md describes it."""
