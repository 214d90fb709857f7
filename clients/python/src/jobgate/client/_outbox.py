"""A job as a row of the outbox."""

from typing import Any, Unpack

from pydantic import ValidationError

from jobgate.client._jobs import JobOptions, fields_of
from jobgate.transport.raw_json import dumps
from jobgate.wire import jobs as wire


def outbox_row(job: object, payload: object = None, **options: Unpack[JobOptions]) -> dict[str, Any]:
    """The columns to insert. Takes what `Client.enqueue` takes, and checks it now, while the caller can be told."""
    fields = fields_of(job, payload, options)
    documents = {name: fields.pop(name).text if name in fields else None for name in ("payload", "metadata")}
    try:
        wire.NewJob.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"The job's {first['loc'][0]} is not valid: {first['msg']}.") from None
    columns = {name: fields.pop(name, None) for name in ("type", "version", "queue")}
    return columns | documents | {"options": dumps(fields) if fields else None}
