"""What Jobgate is compared with. Each runs in a process of its own; see `launch`."""
