"""The OpenAPI document is the code's, is complete, and holds under generated requests."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from jobgate.server.app import build_app
from jobgate.settings import Settings
from tests.support.api import ROOT, openapi
from tests.support.gateway import ROOT_KEY

EXAMPLES = int(os.environ.get("JOBGATE_TEST_EXAMPLES", "12"))  # for each operation


def test_the_document_in_the_repository_is_the_one_that_the_code_writes():
    assert build_app(Settings()).openapi() == openapi(), "Run scripts/generate"


def test_every_operation_has_its_own_id_a_summary_its_errors_and_an_example_of_what_it_takes():
    operations = [operation for item in openapi()["paths"].values() for operation in item.values()]
    assert len({operation["operationId"] for operation in operations}) == len(operations)
    for operation in operations:
        assert operation["summary"]
        for status in ("400", "413", "422"):
            assert "application/problem+json" in operation["responses"][status]["content"]
        assert all("example" in part for part in operation.get("parameters", ()) if part["in"] == "path")
        for content in operation.get("requestBody", {}).get("content", {}).values():
            name = content["schema"].get("$ref", "").rpartition("/")[2]
            assert "example" in content or openapi()["components"]["schemas"][name]["examples"], name


@pytest.mark.timeout(100 * EXAMPLES)
def test_generated_requests_find_no_server_error_and_no_reply_that_breaks_the_document(
    engine, server, start_gateway, tmp_path
):
    gateway = start_gateway(server.new_database())
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    # A generated wait would only make the run slow, and so would frequent collections of garbage.
    (tmp_path / "hooks.py").write_text(
        "import gc, schemathesis\n"
        "gc.set_threshold(200_000)\n"
        "@schemathesis.hook\n"
        "def before_call(ctx, case, kwargs):\n"
        "    for part in (case.query, case.body):\n"
        "        if isinstance(part, dict):\n"
        "            part.pop('wait_seconds', None)\n"
    )
    command = [
        *(Path(sys.executable).with_name("schemathesis"), "run", ROOT / "openapi/openapi.json", "--url", gateway.url),
        *("--header", f"Authorization: Bearer {ROOT_KEY}", "--checks", checks, "--phases", "examples,fuzzing"),
        *("--seed", str(len(engine)), "--max-examples", str(EXAMPLES), "--suppress-health-check", "all"),
        *("--no-shrink", "--generation-database", "none"),
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, env={"SCHEMATHESIS_HOOKS": "hooks.py"})
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-2000:]
    assert not [line for line in gateway.log_lines() if "exception" in line]
