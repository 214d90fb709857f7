"""Internal. The shapes of requests and replies, shared by the gateway and the client."""
