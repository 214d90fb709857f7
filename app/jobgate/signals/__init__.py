"""Internal. What makes the gateway quicker and may be lost: wake-ups, heartbeats and caches."""
