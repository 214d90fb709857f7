"""Internal. `jobgate demo`, and the imaginary shop that gives it traffic."""
