"""Internal. Reserves jobs, runs handlers and settles the outcomes, for `Worker` and for `jobgate work --exec`."""
