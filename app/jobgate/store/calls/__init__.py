"""What the calls of workers and operators do to stored jobs, within one transaction."""
