"""The tables, and the column types and SQL fragments that mean the same on every engine."""
