"""Internal. Calls to a gateway, as the library, the command line and the relay all make them."""
