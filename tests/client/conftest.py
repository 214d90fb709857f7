from tests.client.support import client, connected, middleman, spawn  # noqa: F401
