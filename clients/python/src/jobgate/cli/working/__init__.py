"""Internal. `jobgate work`, which runs a Python worker or makes any program one."""
