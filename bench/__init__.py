"""The benchmark. It is no part of the package, and nothing in it is a public name."""
