from django.db import models


class OutboxRow(models.Model):
    """A job that waits for `jobgate relay`, or one that was refused. The table is the one in `relay/table.py`."""

    id = models.BigAutoField(primary_key=True)
    type = models.CharField(max_length=200)
    version = models.IntegerField(null=True)
    queue = models.CharField(max_length=128, null=True)
    payload = models.TextField(null=True)
    metadata = models.TextField(null=True)
    options = models.TextField(null=True)
    relay_key = models.CharField(max_length=32, null=True)
    claimed_at = models.BigIntegerField(null=True)
    refusal = models.CharField(max_length=700, null=True)

    class Meta:
        db_table = "jobgate_outbox"
        indexes = (models.Index(fields=["refusal", "id"], name="jobgate_outbox_pending"),)
