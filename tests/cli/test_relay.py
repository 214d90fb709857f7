"""The outbox is on the engine under test, beside the gateway's own database."""

import signal

import pytest

from jobgate.relay.outbox import definition
from tests.client.support import JOBGATE, finish, one_engine
from tests.support.processes import eventually
from tests.support.servers import PgBouncer

DIGITS = '{"zz": 9007199254740993, "a": 1.0, "s": "😀"}'
DRAIN = (*JOBGATE, "relay", "--stop-when-empty")


class Application:
    def __init__(self, server, engine):
        self.server, self.url = server, server.new_database()
        for statement in definition(engine, "jobgate_outbox").split(";")[:-1]:
            self.sql(statement)

    def sql(self, statement):
        return self.server.sql(statement, self.url)

    def insert(self, columns, *rows):
        self.sql(f"INSERT INTO jobgate_outbox ({columns}) VALUES {', '.join(f'({row})' for row in rows)}")

    def left(self):
        return self.sql("SELECT id, refusal FROM jobgate_outbox ORDER BY id")


@pytest.fixture
def app(connected, server, engine, monkeypatch):
    app = Application(server, engine)
    monkeypatch.setenv("JOBGATE_OUTBOX_URL", app.url)
    return app


def test_rows_become_jobs_in_order_and_a_refused_one_is_set_aside_and_blocks_no_other(app, api, spawn):
    app.insert(
        "type, version, payload, options",
        f"'first', 2, '{DIGITS}', NULL",
        "'t', NULL, '{broken', NULL",
        "'t', NULL, NULL, '{\"group\": \"g\"}'",
        "'t', NULL, '1, \"queue\": \"other\"', NULL",
        "'last', NULL, NULL, '{\"max_attempts\": 2}'",
    )
    app.insert("type, relay_key, claimed_at", "'claimed long ago', 'abc', 1")
    assert "pool" not in finish(spawn(*DRAIN))[1].lower()
    reply = api.send("POST", "/v1/reserve", {"queues": ["default"], "max_jobs": 9})
    assert [(j["type"], j["version"], j["max_attempts"]) for j in reply.json()["jobs"]] == [
        ("first", 2, 25),
        ("last", 1, 2),
    ]
    assert DIGITS in reply.text
    codes = [(row, reason.partition(":")[0]) for row, reason in app.left()]
    assert codes == [(2, "malformed_json"), (3, "invalid_request"), (4, "malformed_json"), (6, "outcome_unknown")]


def test_each_row_makes_one_job_though_a_relay_is_killed_after_sending_and_two_take_over(app, api, spawn, middleman):
    app.insert("type, payload", *(f"'t', '{n}'" for n in range(450)))
    victim = spawn(*DRAIN, JOBGATE_URL=middleman.url)
    middleman.loses = lambda path: "batch" in path and not victim.kill()
    finish(victim, code=-signal.SIGKILL)
    assert (len(app.left()), api.counts()) == (450, {"ready": 200})
    for relay in [spawn(*DRAIN), spawn(*DRAIN)]:
        finish(relay)
    assert sorted(job["payload"] for job in api.reserve(max_jobs=1000)) == list(range(450))
    assert app.left() == []


@one_engine
def test_a_running_relay_takes_a_reused_id_a_mended_row_and_bad_bytes_in_its_stride(app, api, spawn):
    relay = spawn(*JOBGATE, "relay", "--interval", "0.05")
    for count in (1, 2):
        app.insert("id, type", "1, 't'")
        eventually(lambda: not app.left(), seconds=60)
        assert api.counts() == {"ready": count}
    app.insert("type, payload", "'t', CAST(x'22ff22' AS TEXT)")
    assert "not valid UTF-8" in eventually(lambda: app.left()[0][1])
    app.sql("UPDATE jobgate_outbox SET payload = '1', refusal = NULL")
    eventually(lambda: api.counts() == {"ready": 3})
    relay.terminate()
    finish(relay)
    assert app.sql("PRAGMA journal_mode") == [("delete",)]


@one_engine
def test_a_fault_of_the_setup_stops_the_relay_and_sets_no_row_aside(app, api, spawn, jobgate):
    app.insert("type", "'t'")
    assert "scope produce" in finish(spawn(*DRAIN, JOBGATE_KEY=api.with_key("consume").key), code=1)[1]
    assert "--ddl sqlite" in finish(spawn(*DRAIN, "--table", "missing"), code=1)[1]
    assert "--table must be" in jobgate("relay", "--table", "a; DROP TABLE b", code=2).err
    assert "CREATE TABLE shop.outbox" in jobgate("relay", "--ddl", "postgresql", "--table", "shop.outbox").out
    assert app.left() == [(1, None)]


@one_engine
def test_the_number_zero_is_a_key_in_a_rows_options(app, api, spawn):
    keys = ("unique_key", "idempotency_key", "group")
    api.configure("group", group_concurrency=1)
    app.insert("type, queue, options", *(f"'t', '{key}', '{{\"{key}\": 0}}'" for key in keys * 2))
    finish(spawn(*DRAIN))
    assert [api.counts(key) for key in keys] == [{"ready": 1}, {"ready": 1}, {"ready": 1, "blocked": 1}]
    assert app.left() == []


@pytest.mark.engines("mysql")
def test_an_insert_that_the_application_has_not_committed_holds_up_no_later_row(app, api, spawn):
    with app.server.open_transaction(app.url, "INSERT INTO jobgate_outbox (type) VALUES ('open')"):
        app.insert("type", *["'later'"] * 20)
        finish(spawn(*DRAIN))
        assert api.counts() == {"ready": 20} and app.left() == []


@pytest.mark.engines("postgresql")
def test_the_relay_finds_the_urls_schema_through_a_pooler(app, api, spawn):
    app.insert("type", "'t'")
    app.sql("CREATE SCHEMA shop")
    app.sql("ALTER TABLE jobgate_outbox SET SCHEMA shop")
    with PgBouncer(app.server) as pooler:
        finish(spawn(*DRAIN, "--database", f"{pooler.in_front_of(app.url)}?schema=shop"))
    assert api.counts() == {"ready": 1}
