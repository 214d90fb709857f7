"""The packages are released together, under one version. Both Python packages take it from jobgate/version.py."""

import json
import re

from jobgate.version import __version__
from tests.support.api import ROOT, openapi


def test_the_packages_the_api_and_the_manual_name_one_version():
    def read(path):
        return json.loads((ROOT / "clients" / path).read_text())

    lock = read("typescript/package-lock.json")
    found = {
        "package.json": read("typescript/package.json")["version"],
        "package-lock.json": lock["version"],
        "package-lock.json's own package": lock["packages"][""]["version"],
        "composer.json": read("php/composer.json")["version"],
        "openapi.json": openapi()["info"]["version"],
    }
    for page in ROOT.glob("docs/*.md"):
        found |= {f"{name[0]} in {page.name}": name[1] for name in re.finditer(r"jobgate-(\S+)\.tgz", page.read_text())}
    assert found == dict.fromkeys(found, __version__)
