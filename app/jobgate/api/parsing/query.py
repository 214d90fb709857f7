"""From a request's query to its model."""

from typing import Any
from urllib.parse import parse_qsl

from pydantic import ValidationError

from jobgate.api.parsing.fields import fields_of, is_zero
from jobgate.api.parsing.messages import invalid, unknown_name
from jobgate.rules.errors import Problem, invalid_field
from jobgate.wire.fields import Request
from jobgate.wire.operations import Conditions


def read_query(model: type[Request], query: bytes) -> Any:
    try:
        pairs = parse_qsl(query.decode(), keep_blank_values=True, errors="strict", max_num_fields=1000) if query else ()
    except ValueError:
        raise Problem(
            "invalid_request", "The query is not percent-encoded UTF-8, or has too many parameters."
        ) from None
    fields = fields_of(model)
    filters = issubclass(model, Conditions)
    values: dict[str, Any] = {}
    for name, text in pairs:
        field = fields.get(name.removesuffix("[]"))
        if field is None and not (filters and name.startswith("metadata.")):
            raise unknown_name("query parameter", name, [*fields, *(["metadata.<key>"] if filters else [])], "")
        if not text and filters and (field is None or name in Conditions.model_fields):
            raise invalid_field(
                f"/{name}", f"{name} is empty, which would match every job; give a value or leave it out."
            )
        if field and field.is_list:
            values.setdefault(name.removesuffix("[]"), []).extend(text.split(","))
        elif name in values:
            raise invalid_field(f"/{name}", f"{name} is given twice; give it once.")
        elif field and name in ("dry_run", "fresh") and not text:
            values[name] = True
        elif text and not (field and model.zero_is_absent and is_zero(field, text)):
            values[name] = text
    try:
        return model.model_validate(values)
    except ValidationError as errors:
        raise invalid(errors, model) from None
