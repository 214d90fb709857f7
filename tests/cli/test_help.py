import pytest

from tests.client.support import one_engine

pytestmark = one_engine


@pytest.mark.parametrize("command", ["", "enqueue", "serve", "work", "jobs", "jobs cancel", "failed purge"])
def test_a_flag_is_shown_with_no_value(jobgate, command):
    shown = jobgate(*command.split(), "--help").out
    assert "--help" in shown and "bool" not in shown.lower()
