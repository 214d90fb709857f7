"""From a URL to a pool of connections that lead to the primary."""
