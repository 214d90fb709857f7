"""The outbox table's columns. `contrib/django` declares the same table as a model."""

import sqlalchemy as sa
from sqlalchemy.dialects import mysql

_TEXT = sa.Text().with_variant(mysql.LONGTEXT(), "mysql", "mariadb")


def outbox_table(metadata: sa.MetaData, name: str = "jobgate_outbox") -> sa.Table:
    """Adds the table to `metadata`, where Alembic and `create_all` find it. The name may have a schema before a dot."""
    schema, _, name = name.rpartition(".")
    return sa.Table(
        name,
        metadata,
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("type", sa.String(200), nullable=False),
        sa.Column("version", sa.Integer),
        sa.Column("queue", sa.String(128)),
        sa.Column("payload", _TEXT),  # not a JSON column, which would rewrite the digits
        sa.Column("metadata", _TEXT),
        sa.Column("options", _TEXT),
        sa.Column("relay_key", sa.String(32)),
        sa.Column("claimed_at", sa.BigInteger),
        sa.Column("refusal", sa.String(700)),
        sa.Index(f"{name}_pending", "refusal", "id"),
        schema=schema or None,
        mysql_engine="InnoDB",
        mysql_charset="utf8mb4",
    )
