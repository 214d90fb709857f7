"""Internal. The commands that enqueue jobs: from an argument, a file or an outbox table."""
