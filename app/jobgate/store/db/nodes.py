"""The worker nodes of Citus: which tenants are on one that is down, and reading past those.

Citus fails any statement that may need a row of such a node. So while one is down, a read is rewritten to name the
tenants that can be reached for each of its tables, and Citus asks only their shards.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import Connection, event, text

from jobgate.store.dialects.postgresql import literal
from jobgate.store.schema import tables
from jobgate.store.transaction import Tx

T = TypeVar("T")
_SHARDED = {name for name, table in tables.metadata.tables.items() if "tenant" in table.c} - {tables.catalog.name}
_JOINS = re.compile(r"SELECT .*(?:FROM|JOIN) jobgate_.*(?:FROM|JOIN) jobgate_", re.DOTALL)
_HAS_EXTENSION = text("SELECT 1 FROM pg_extension WHERE extname = 'citus'")
_PATIENCE = text("SELECT set_config('citus.node_connection_timeout', :milliseconds, true)")
_DOWN = text(
    "SELECT groupid FROM pg_dist_node WHERE noderole = 'primary' AND CASE WHEN groupid IN "
    "(SELECT groupid FROM pg_dist_placement JOIN pg_dist_shard USING (shardid) "
    "WHERE logicalrelid = 'jobgate_jobs'::regclass) "
    "THEN NOT citus_check_connection_to_node(nodename, nodeport) END"
)
_PLACES = text(
    "SELECT tenant, groupid FROM (SELECT DISTINCT tenant FROM jobgate_catalog WHERE tenant <> '') AS tenants "
    "JOIN pg_dist_placement ON shardid = get_shard_id_for_distribution_column('jobgate_jobs', tenant)"
)


class Reach(NamedTuple):
    """Both are empty while every node is up, as on any database without Citus."""

    cut_off: frozenset[str] = frozenset()
    only: tuple[str, ...] | None = None  # the other tenants

    def narrowed(self, work: Callable[[Tx], T]) -> Callable[[Tx], T]:
        """A read across tenants that sees no row of those that are cut off."""

        def read(tx: Tx) -> T:
            narrow_reads(tx.connection.execution_options(among_tenants=self.only))
            return work(tx)

        return work if self.only is None else read


def narrow_reads(connection: Connection) -> None:
    """For this transaction alone."""
    if "narrowed" not in connection.get_execution_options():
        event.listen(connection.execution_options(narrowed=True), "before_cursor_execute", _narrow, retval=True)


def _narrow(connection: Connection, cursor: object, sql: str, parameters: T, context: Any, _: bool) -> tuple[str, T]:
    """Within a statement, a common table expression hides the table whose name it has.

    Citus may also ask every node for a join or a list of tenants, so those are narrowed to the tenants that they name.
    """
    tenants = connection.get_execution_options().get("among_tenants")
    if tenants is None and context.compiled and sql.startswith("SELECT") and "FOR UPDATE" not in sql:
        tenants = _tenants_named(sql, context.compiled_parameters[0]) or None
    if tenants is None or not (names := sorted(_SHARDED.intersection(re.findall(r"\w+", sql)))):
        return sql, parameters
    among = f"tenant = ANY({literal(list(tenants))})"
    parts = ", ".join(f"{name} AS NOT MATERIALIZED (SELECT * FROM {name} WHERE {among})" for name in names)
    return f"WITH {parts} {sql}", parameters


def _tenants_named(sql: str, bound: Mapping[str, Any]) -> list[str]:
    if "tenants" in bound:
        return list(bound["tenants"])
    return [bound[name] for name in ("tenant", "of_tenant") if name in bound] if _JOINS.match(sql) else []


def find_reach(tx: Tx, patience_seconds: float) -> Reach:
    def nodes_down() -> set[int]:
        tx.rows(_PATIENCE, milliseconds=f"{max(10, patience_seconds * 1000):.0f}")
        return {row.groupid for row in tx.rows(_DOWN)}

    if not (tx.rows(_HAS_EXTENSION) and nodes_down()):
        return Reach()
    tx.connection.rollback()  # which drops any connection that Citus had kept from before a node's restart
    if not (down := nodes_down()):
        return Reach()
    places = dict(map(tuple, tx.rows(_PLACES)))
    cut_off = frozenset(tenant for tenant, node in places.items() if node in down)
    return Reach(cut_off, tuple(sorted(places.keys() - cut_off)))
