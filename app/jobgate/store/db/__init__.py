"""The database as a whole: opening and migrating it, and running transactions on it."""
