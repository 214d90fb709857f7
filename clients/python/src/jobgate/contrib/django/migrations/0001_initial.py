from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True
    operations = (
        migrations.CreateModel(
            name="OutboxRow",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("type", models.CharField(max_length=200)),
                ("version", models.IntegerField(null=True)),
                ("queue", models.CharField(max_length=128, null=True)),
                ("payload", models.TextField(null=True)),
                ("metadata", models.TextField(null=True)),
                ("options", models.TextField(null=True)),
                ("relay_key", models.CharField(max_length=32, null=True)),
                ("claimed_at", models.BigIntegerField(null=True)),
                ("refusal", models.CharField(max_length=700, null=True)),
            ],
            options={
                "db_table": "jobgate_outbox",
                "indexes": [models.Index(fields=["refusal", "id"], name="jobgate_outbox_pending")],
            },
        ),
    )
