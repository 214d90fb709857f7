"""Finding things on the dashboard, and putting jobs into the states that it shows."""

from playwright.sync_api import expect

SECTIONS = ("", "queues", "failed", "jobs", "workflows", "workers", "types", "schedules", "events")
LEAP_DAY = {"cron": "0 3 29 2 *", "job": {"type": "t"}}


def fail(api, jobs, error="It broke"):
    ids = api.enqueue_many(jobs)
    fail_ready(api, error)
    return ids


def fail_ready(api, error="It broke"):
    """`error` may be a function of the job's position."""
    failures = [
        {"id": job["id"], "lease_token": job["lease_token"], "permanent": True}
        | {"error": error(i) if callable(error) else error}
        for i, job in enumerate(api.reserve(max_jobs=1000))
    ]
    api.post("/v1/settle", {"fail": failures})


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def card(page, name):
    return page.get_by_role("region", name=name, exact=True)


def row(page, text):
    return page.locator("tbody tr").filter(has_text=text)


def fill(page, values):
    for label, value in values.items():
        page.get_by_role("dialog").get_by_label(label, exact=True).fill(value)


def told(page, text, tone="good"):
    expect(page.locator(f".toast.{tone}").filter(has_text=text).last).to_be_visible()


def refused(page, text):
    button(page, "Save").click()
    expect(page.get_by_role("alert")).to_contain_text(text)


def visit(page, place):
    # Returns once the dashboard has heard of the new address, and so is marked busy.
    page.evaluate(
        """place => location.hash === `#/${place}` || new Promise((heard) => {
          addEventListener("hashchange", () => heard(), { once: true });
          location.hash = `#/${place}`;
        })""",
        place,
    )
    page.wait_for_selector("#app:not([aria-busy])")
    assert button(page, "Try again").count() == 0, page.locator("main").inner_text()


def refresh(page):
    """Spares a test the wait for the next update."""
    page.evaluate("import('./route.js').then((route) => route.refresh())")
