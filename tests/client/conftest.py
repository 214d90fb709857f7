from tests.client.support import client, connected, middleman, spawn, stopping  # noqa: F401
