"""Batch handlers. A worker that has none uses nothing of this but the class of a batch."""
