"""Reading the event feed with a cursor from before the database was restored."""

from jobgate.rules.cursors import write_cursor


def test_a_reader_gets_the_events_that_follow_a_restore_though_their_positions_are_used_again(api, gateway, server):
    def change(*names):
        for name in names:
            api.configure(name, expected_workers=0)

    def read(**cursor):
        page = api.get("/v1/events", **cursor)
        return [event["queue"] for event in page["events"]], page["next_cursor"]

    change("kept", "lost-1", "lost-2")
    _, cursor = read()
    # What a restore leaves of the feed, if the backup was taken after the first event.
    server.sql(f"DELETE FROM jobgate_events WHERE tenant = '{api.tenant}' AND position > 1", gateway.database_url)
    server.sql(f"UPDATE jobgate_event_counters SET position = 1 WHERE tenant = '{api.tenant}'", gateway.database_url)
    change("new-1")
    assert read(cursor=cursor)[0] == ["new-1"]
    change("new-2", "new-3")
    assert read(cursor=cursor)[0] == ["new-1", "new-2", "new-3"]


def test_a_cursor_that_holds_only_a_position_is_refused(api):
    assert "next_cursor" in api.refused("invalid_request", "GET", "/v1/events", cursor=write_cursor(3))["detail"]
