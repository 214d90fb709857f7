"""Column types and SQL fragments that mean the same on every engine."""

from collections.abc import Iterable
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy.dialects import mysql
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement
from sqlalchemy.types import NullType, TypeDecorator, TypeEngine, UserDefinedType

from jobgate.rules.jobs.job import STATES

Micros = sa.BigInteger
Query = sa.Select[*tuple[Any, ...]]


def name_type(length: int) -> TypeEngine[str]:
    """The type of a name: ASCII with no spaces, compared and ordered byte by byte."""
    return (
        sa.String(length)
        .with_variant(sa.Text(collation="C"), "postgresql")
        .with_variant(mysql.VARCHAR(length, charset="ascii", collation="ascii_bin"), "mysql")
    )


class _BinaryText(UserDefinedType[str]):
    """MySQL's text comparisons ignore trailing spaces even under a binary collation, so keys are bytes there."""

    cache_ok = True

    def get_col_spec(self, **_: Any) -> str:
        return "VARBINARY(1020)"

    def result_processor(self, dialect: sa.Dialect, coltype: object) -> Any:
        return lambda value: value.decode() if isinstance(value, bytes) else value


class _JsonText(UserDefinedType[str]):
    """PostgreSQL's `json`, read and written as text."""

    cache_ok = True

    def get_col_spec(self, **_: Any) -> str:
        return "JSON"

    def column_expression(self, column: sa.ColumnElement[str]) -> sa.ColumnElement[str]:
        return sa.cast(column, sa.Text)  # or the driver would decode it, only for us to encode it again


def key_type() -> TypeEngine[str]:
    """The type of a caller's key: up to 255 characters of any kind, compared exactly."""
    return sa.Text().with_variant(sa.Text(collation="C"), "postgresql").with_variant(_BinaryText(), "mysql")


def document_type() -> TypeEngine[str]:
    return sa.Text().with_variant(mysql.LONGTEXT(charset="utf8mb4", collation="utf8mb4_bin"), "mysql")


def metadata_type() -> TypeEngine[str]:
    """Text on MySQL, whose JSON type rewrites numbers, and on MariaDB refuses more than 32 levels."""
    return document_type().with_variant(_JsonText(), "postgresql")


def list_parameter(values: Iterable[Any], dialect: sa.Dialect) -> Any:
    """Converts a list to the single parameter that this engine takes for `among`."""
    if dialect.name == "sqlite":
        return msgspec.json.encode(list(values)).decode()
    return tuple(values) or (None,) if dialect.name == "mysql" else list(map(str, values))


class _List(TypeDecorator[Any]):
    impl = NullType
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> Any:
        return list_parameter(value, dialect)


def text_array(name: str, column: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
    """A list of a column's values on PostgreSQL, where even numbers are sent as text.

    asyncpg looks up any other type of array on each new connection, and on Citus that query can outlast a deadline.
    """
    texts = sa.cast(sa.bindparam(name, type_=_List()), sa.ARRAY(sa.Text))
    return sa.cast(texts, sa.ARRAY(column.type)) if isinstance(column.type, sa.Integer) else texts


class _Among(FunctionElement[bool]):
    type = sa.Boolean()
    inherit_cache = True


def among(column: sa.ColumnElement[Any], name: str, values: Iterable[Any] | None = None) -> sa.ColumnElement[bool]:
    """`column IN (list)` with the list as one parameter, so that one statement serves every length."""
    listed = sa.bindparam(name, type_=_List()) if values is None else sa.bindparam(name, list(values), type_=_List())
    return _Among(column, listed).as_comparison(1, 2)


def sent(column: sa.Column[Any]) -> sa.ColumnElement[Any]:
    """In a `JobUpdate`, the value for this column that is sent with each job."""
    return sa.literal_column(f"{{{column.name}}}", column.type)


def among_sent(column: sa.Column[str], name: str) -> sa.ColumnElement[bool]:
    """In a `JobUpdate`, `column IN (list)` for a list that is sent with all the jobs."""
    return _Among(column, sa.literal_column(f"{{{name}}}")).as_comparison(1, 2)


@compiles(_Among)
def _compile_among(element: _Among, compiler: SQLCompiler, **options: Any) -> str:
    column, listed = (compiler.process(clause, **options) for clause in element.clauses)
    if compiler.dialect.name == "postgresql" and isinstance(next(iter(element.clauses)).type, sa.Integer):
        listed += "::text[]::bigint[]"  # see `text_array`
    forms = {"postgresql": "{} = ANY({})", "sqlite": "{} IN (SELECT value FROM json_each({}))", "mysql": "{} IN {}"}
    return forms[compiler.dialect.name].format(column, listed)


class _ByteLength(FunctionElement[int]):
    type = sa.Integer()
    inherit_cache = True


def byte_length(column: sa.ColumnElement[str]) -> sa.ColumnElement[int]:
    return _ByteLength(column)


@compiles(_ByteLength)
def _compile_byte_length(element: _ByteLength, compiler: SQLCompiler, **options: Any) -> str:
    form = "length(CAST({} AS BLOB))" if compiler.dialect.name == "sqlite" else "octet_length({})"
    return form.format(compiler.process(element.clauses, **options))


class _OfTenant(FunctionElement[bool]):
    type = sa.Boolean()
    inherit_cache = True


def by_ids(table: sa.Table) -> tuple[sa.ColumnElement[bool], ...]:
    """Conditions for the rows of `:of_tenant` that have the `:ids`."""
    return _OfTenant(table.c.tenant, sa.bindparam("of_tenant")).as_comparison(1, 2), among(table.c.id, "ids")


@compiles(_OfTenant)
def _compile_of_tenant(element: _OfTenant, compiler: SQLCompiler, **options: Any) -> str:
    """Compares the tenant. CONCAT keeps MySQL off the tenant's indexes, along which it would wait for other rows."""
    form = "CONCAT({}) = {}" if compiler.dialect.name == "mysql" else "{} = {}"
    return form.format(*(compiler.process(clause, **options) for clause in element.clauses))


def _hashed(tenant: Any, queue: Any, name: Any = None, version: Any = None) -> sa.ColumnElement[int]:
    """One number for a queue, or for a state or a kind within it. PostgreSQL only.

    An index that leads with this is cheaper to write than one that leads with the names. The function is
    the one behind hash partitioning, so its results never change.
    """
    seed = sa.func.hashtextextended(
        queue, sa.func.hashtextextended(tenant, sa.literal_column("0")), type_=sa.BigInteger
    )
    if name is None:
        return seed
    return sa.func.hashtextextended(name, seed if version is None else seed.bitwise_xor(version), type_=sa.BigInteger)


_ALWAYS: sa.ColumnElement[bool] = sa.literal_column("1 = 1")


class _OnPostgreSQL(FunctionElement[Any]):
    """Its first argument on PostgreSQL, and its second on the others."""

    inherit_cache = True


@compiles(_OnPostgreSQL)
def _compile_on_postgresql(element: _OnPostgreSQL, compiler: SQLCompiler, **options: Any) -> str:
    own, plain = element.clauses
    return compiler.process(own if compiler.dialect.name == "postgresql" else plain, **options)


def _where_on_postgresql(own: sa.ColumnElement[Any], plain: sa.ColumnElement[Any] = _ALWAYS) -> sa.ColumnElement[bool]:
    return _OnPostgreSQL(own, plain).as_comparison(1, 2)


def all_equal(*pairs: tuple[Any, Any]) -> list[sa.ColumnElement[bool]]:
    """Conditions on the columns that lead a hashed index, each with its value, in the order that `_hashed` takes."""
    columns, values = zip(*pairs, strict=True)
    return [*(column == value for column, value in pairs), _where_on_postgresql(_hashed(*columns) == _hashed(*values))]


def equal_in_order(column: sa.Column[str], value: Any) -> sa.ColumnElement[bool]:
    """Equality for a column that leads the order, so that only an index with that column can serve the query.

    PostgreSQL drops a column that is equal to a value from the order, and may then walk the primary key and filter it.
    """
    return _where_on_postgresql((column >= value) & (column <= value), column == value)


def in_queues(query: Query, tenant: sa.Column[str], queue: sa.Column[str], state: sa.Column[str], wanted: str) -> Query:
    """Follows the index of finished jobs through a state of some of `:tenant`'s queues.

    Give those as both `:queues` and `:names`.
    """
    named: sa.ColumnElement[str] = sa.literal_column(f"'{wanted}'")
    listed = sa.func.unnest(sa.bindparam("queues", type_=sa.ARRAY(sa.Text))).column_valued("listed")
    hashes = sa.func.array(sa.select(_hashed(parameter(tenant), listed, named)).scalar_subquery())
    leading = _hashed(tenant, queue, state)
    return query.where(
        tenant == parameter(tenant),
        state == named,
        _where_on_postgresql(leading.bool_op("=")(sa.func.any(hashes))),
        among(queue, "names"),
    ).order_by(_OnPostgreSQL(leading, queue))


def parameter(column: sa.Column[Any]) -> sa.BindParameter[Any]:
    return sa.bindparam(column.name, type_=column.type)


def state_is(column: sa.ColumnElement[Any], *states: str) -> sa.ColumnElement[bool]:
    """A condition for being in any of these states. They are constants, or no partial index could match it."""
    return sa.or_(*(column == sa.literal_column(f"'{state}'") for state in STATES if state in states))
