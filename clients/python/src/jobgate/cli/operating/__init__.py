"""Internal. The commands with which an operator looks at a gateway and changes its jobs, queues and settings."""
