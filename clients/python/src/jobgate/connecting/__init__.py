"""From a URL to a pool of connections that lead to the primary, for the gateway's store and for the relay."""
