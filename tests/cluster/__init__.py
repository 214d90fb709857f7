"""Several gateways, and Redis."""
