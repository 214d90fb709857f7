import json
import sys
from typing import NamedTuple

import pytest

from jobgate.cli import calls
from jobgate.cli.main import main
from tests.client.support import connected, middleman, spawn  # noqa: F401


class Ran(NamedTuple):
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def jobgate(connected, monkeypatch, capfd, tmp_path):  # noqa: F811
    """Runs a command in this process, which is far cheaper than a new one, and expects its exit code."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, code=0):
        monkeypatch.setattr(sys, "argv", ["jobgate", *map(str, arguments)])
        calls.transport.cache_clear()
        with pytest.raises(SystemExit) as ended:
            main()
        ran = Ran(*capfd.readouterr())
        assert ended.value.code == code, ran
        return ran

    return run
