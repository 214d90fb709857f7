"""The outbox for applications that use SQLAlchemy."""
