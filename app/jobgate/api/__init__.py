"""Internal. HTTP: routes, access, and the mapping of errors to replies."""
