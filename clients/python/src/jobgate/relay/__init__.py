"""Internal. Moves rows from an outbox table in an application's database to a gateway."""
