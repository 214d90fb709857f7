"""When a key expires, and when it was last used."""

import pytest

from tests.support.api import Api, in_background
from tests.support.operating import moment, pointers
from tests.support.processes import eventually
from tests.support.sqs import SqsQueue, boto_client, refused
from tests.support.workflows import submit


def make_key(api, **fields):
    made = api.post("/v1/keys", {"name": "k", "scopes": ["admin"]} | fields)
    return made, Api(api.http, made["key"], api.tenant)


def test_a_key_works_until_it_expires(api):
    made, caller = make_key(api, expires_at="2999-01-01T01:00:00+01:00")
    identity = caller.get("/v1/whoami")
    assert identity["expires_at"] == made["expires_at"] == "2999-01-01T00:00:00.000Z"
    assert identity["key_id"] == made["id"] and make_key(api)[0]["expires_at"] is None


def test_a_key_makes_none_that_outlives_it(api):
    made, caller = make_key(api, expires_at="2999-01-01T00:00:00Z")
    assert make_key(caller)[0]["expires_at"] == made["expires_at"]
    assert make_key(caller, expires_at="2998-01-01T00:00:00Z")[0]["expires_at"] == "2998-01-01T00:00:00.000Z"
    later = {"name": "k", "scopes": ["admin"], "expires_at": "3000-01-01T00:00:00Z"}
    assert pointers(caller.refused("invalid_request", "POST", "/v1/keys", later)) == ["/expires_at"]


@pytest.mark.engines("sqlite")
def test_a_key_that_has_already_expired_is_not_made(api):
    body = {"name": "k", "scopes": ["admin"], "expires_at": moment(-60)}
    assert pointers(api.refused("invalid_request", "POST", "/v1/keys", body)) == ["/expires_at"]


def test_expiry_ends_a_keys_waits_and_its_sqs_credentials(api, gateway):
    job_id, flow = api.enqueue(queue="other"), submit(api, only={})
    api.configure("empty", expected_workers=0)
    made, caller = make_key(api, expires_at=moment(4), sqs=True)
    queue = SqsQueue(boto_client(gateway.url, made["access_key_id"], made["secret_access_key"]), "empty")

    def receive():
        with refused("InvalidClientTokenId", "expired", 403):
            queue.receive(WaitTimeSeconds=20)

    receiving = in_background(receive)
    waits = [
        in_background(lambda: caller.send("GET", f"/v1/jobs/{job_id}", wait_seconds=60)),
        in_background(lambda: caller.send("GET", f"/v1/workflows/{flow.id}", wait_seconds=60)),
        in_background(lambda: caller.send("GET", "/v1/events", kind="none", wait_seconds=60)),
        in_background(lambda: caller.send("POST", "/v1/reserve", {"queues": ["empty"], "wait_seconds": 60})),
    ]
    for wait in waits:
        assert (reply := wait.result(timeout=30)).status_code == 401 and "expired" in reply.json()["detail"]
    receiving.result(timeout=30)
    assert made["expires_at"] in caller.refused("unauthenticated", "POST", "/v1/jobs", {"type": "t"})["detail"]
    with refused("InvalidClientTokenId", "expired", 403):
        queue.send()
    assert [key["id"] for key in api.get("/v1/keys")["keys"]] == [made["id"]]


def test_a_use_shows_on_every_gateway_and_changes_neither_the_catalog_nor_a_row_for_each_call(
    api, other_api, server, gateway
):
    def stored(query):
        return [tuple(row) for row in server.sql(f"{query} tenant = '{api.tenant}'", gateway.database_url)]

    def last_uses():
        return [key["last_used_at"] for key in other_api.get("/v1/keys")["keys"]]

    (made, caller), (signer, _), _ = make_key(api), make_key(api, sqs=True), make_key(api)
    catalog, uses = "SELECT * FROM jobgate_catalog WHERE", "SELECT * FROM jobgate_memos WHERE kind = 'key_used' AND"
    before = stored(catalog)
    with refused("SignatureDoesNotMatch", status=403):
        boto_client(gateway.url, signer["access_key_id"], "mistyped").list_queues()
    caller.get("/v1/whoami")
    eventually(lambda: last_uses()[0])
    first, noted = last_uses(), stored(uses)
    assert first[0] >= made["created_at"] and first[1:] == [None, None]
    for _ in range(20):
        caller.get("/v1/whoami")
    boto_client(gateway.url, signer["access_key_id"], signer["secret_access_key"]).list_queues()
    eventually(lambda: last_uses()[1])
    assert stored(catalog) == before and noted[0] in stored(uses)
    api.delete(f"/v1/keys/{made['id']}")
    assert len(stored(uses)) == 1
