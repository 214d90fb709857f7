"""A server that is shutting down sends an error to each session, and closes the connection a moment later."""

import struct

import pytest

from jobgate.rules.errors import Unavailable

pytestmark = pytest.mark.engines("postgresql")
_FIELDS = b"SFATAL\0C57P01\0Mterminating connection due to administrator command\0\0"


def hear_last_words(connection):
    message = b"E" + struct.pack("!I", len(_FIELDS) + 4) + _FIELDS
    connection.connection.driver_connection._protocol.data_received(message)


@pytest.mark.parametrize("before", ["a statement", "the commit"])
def test_a_write_that_hears_the_error_but_not_yet_the_close_is_an_outage(store, before):
    def work(tx):
        hear_last_words(tx.connection)
        if before == "a statement":
            tx.connection.exec_driver_sql("SELECT 1")

    with pytest.raises(Unavailable):
        store.write(work)
    assert store.enqueue({})


def test_a_write_that_begins_on_such_a_connection_takes_another(store):
    begin, heard = store.db.dialect.begin_write, []

    def begin_too_late(connection, locks):
        if not heard:
            heard.append(hear_last_words(connection))
        return begin(connection, locks)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(store.db.dialect, "begin_write", begin_too_late)
        assert store.write(lambda tx: "done") == "done"
