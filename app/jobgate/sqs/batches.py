"""Helps the batch actions, in which each entry succeeds or fails by itself."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from jobgate.service.views import View
from jobgate.sqs.errors import SqsError
from jobgate.sqs.requests import MAX_BATCH, Batch

T = TypeVar("T")
R = TypeVar("R")
# What has become of each entry so far, by its id. An entry that is refused keeps its error through the later steps.
Entries = Mapping[str, T | SqsError]
_ID = re.compile(r"[\w-]{1,80}", re.ASCII)


def entries_of(batch: Batch) -> dict[str, dict[str, Any]]:
    if not batch.entries:
        raise SqsError("EmptyBatchRequest", "A batch needs at least one entry.")
    if len(batch.entries) > MAX_BATCH:
        why = f"A batch holds at most {MAX_BATCH} entries; got {len(batch.entries)}."
        raise SqsError("TooManyEntriesInBatchRequest", why)
    if not all(isinstance(entry.get("Id"), str) and _ID.fullmatch(entry["Id"]) for entry in batch.entries):
        raise SqsError("InvalidBatchEntryId", "Each entry needs an Id of 1 to 80 letters, digits, '_' and '-'.")
    entries = {entry["Id"]: entry for entry in batch.entries}
    if len(entries) < len(batch.entries):
        raise SqsError("BatchEntryIdsNotDistinct", "Two entries have the same Id.")
    return entries


def each(entries: Entries[T], step: Callable[[T], R]) -> dict[str, R | SqsError]:
    outcomes: dict[str, R | SqsError] = {}
    for entry_id, entry in entries.items():
        try:
            outcomes[entry_id] = entry if isinstance(entry, SqsError) else step(entry)
        except SqsError as error:
            outcomes[entry_id] = error
    return outcomes


def accepted(entries: Entries[T]) -> dict[str, T]:
    return {entry_id: entry for entry_id, entry in entries.items() if not isinstance(entry, SqsError)}


def reply(entries: Entries[T], outcomes: Iterable[View | SqsError]) -> View:
    """Builds a batch's reply. `outcomes` has one item for each accepted entry, in order."""
    answers: View = {"Successful": [], "Failed": []}
    remaining = iter(outcomes)
    for entry_id, entry in entries.items():
        outcome = entry if isinstance(entry, SqsError) else next(remaining)
        if isinstance(outcome, SqsError):
            failure = {"SenderFault": outcome.status < 500, "Code": outcome.code, "Message": outcome.message}
            answers["Failed"].append({"Id": entry_id} | failure)
        else:
            answers["Successful"].append({"Id": entry_id} | outcome)
    return answers
