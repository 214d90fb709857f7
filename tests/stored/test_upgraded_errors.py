"""An upgrade gives stored plain-text errors their first lines."""

from tests.stored.test_upgrading import old  # noqa: F401
from tests.support.operating import failed_jobs


def test_jobs_that_failed_before_an_upgrade_are_grouped_with_those_after_it(old, start_gateway):  # noqa: F811
    errors = ["card declined\nat line 7", "é\t" * 100, ""]
    before = old.api()
    for error in errors:
        failed_jobs(before, 1, error)
    old.stop()
    after = start_gateway(old.database_url).api(before.tenant)
    for error in errors:
        failed_jobs(after, 1, error)
    groups = {each["error_line"]: each["count"] for each in after.get("/v1/failures")["failures"]}
    assert groups == {"card declined": 2, " ".join("é" * 67): 2, "(no text)": 2}
