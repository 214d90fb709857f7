"""The cause of a failure is its error's code. Plain-text errors all have one code, so their first line is added."""

from jobgate.rules.documents import cut_text, one_line

PLAIN = "error"  # the code of an error that was sent without one
NO_TEXT = "(no text)"  # the line of a plain error that is empty, or whose job is sensitive
_LINE_BYTES = 200


def first_line(code: str, message: str) -> str | None:
    """What a job keeps as its `error_line`."""
    if code != PLAIN:
        return None
    line = message.lstrip()[:_LINE_BYTES].partition("\n")[0]
    return cut_text(one_line(line), _LINE_BYTES).strip() or None


def shown_line(code: str, stored: str | None, sensitive: bool) -> str | None:
    """A type that has just been marked sensitive shows no text, though its jobs hold some until the backfill."""
    if code != PLAIN:
        return None
    return stored if stored and not sensitive else NO_TEXT
