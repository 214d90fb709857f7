"""Internal. All SQL, one file per subject. Operations are plain functions of a transaction."""
