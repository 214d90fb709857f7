"""Reads requests and writes replies in SQS's two protocols.

Current SDKs speak AWS JSON 1.0. Until late 2023 they spoke the Query protocol, in which a form with numbered fields
comes in and XML goes out.
"""

from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import parse_qsl
from xml.etree.ElementTree import Element, SubElement, tostring

import msgspec
from fastapi import Request, Response

from jobgate.api.replies import Json
from jobgate.rules.errors import quoted
from jobgate.service.views import View
from jobgate.sqs.errors import SqsError, invalid
from jobgate.sqs.messages import NOT_XML

_JSON_TYPE = "application/x-amz-json-1.0"
_NAMESPACE = "http://queue.amazonaws.com/doc/2012-11-05/"
_MOST_FIELDS, _DEEPEST = 2000, 8
# Lists and maps repeat a singular name, where the JSON protocol has a plural. A map's items name their key's field.
_MAPS = {"Attribute": "Name", "MessageAttribute": "Name", "MessageSystemAttribute": "Name", "Tag": "Key"}
_LISTS = {"AttributeName", "MessageAttributeName", "MessageSystemAttributeName", "TagKey"}
_ITEMS = {"Messages": "Message", "QueueUrls": "QueueUrl", "queueUrls": "QueueUrl", "Failed": "BatchResultErrorEntry"}
# The other actions have a result even when it is empty, and SDKs look for it.
_NO_RESULT = {
    "ChangeMessageVisibility",
    "DeleteMessage",
    "DeleteQueue",
    "PurgeQueue",
    "SetQueueAttributes",
    "TagQueue",
    "UntagQueue",
}


class Protocol(NamedTuple):
    read: Callable[[Request, bytes], tuple[str, dict[str, Any]]]  # gives the action's name and its fields
    reply: Callable[[str, View, str], Response]
    refusal: Callable[[SqsError, str], Response]


def protocol_of(request: Request) -> Protocol:
    if "x-amz-target" in request.headers or "json" in request.headers.get("content-type", ""):
        return Protocol(_read_json, _json_reply, _json_refusal)
    return Protocol(_read_form, _xml_reply, _xml_refusal)


def _read_form(request: Request, body: bytes) -> tuple[str, dict[str, Any]]:
    """Reads a Query request into its action and its fields, in the shape that the JSON protocol gives them."""
    try:
        form = b"&".join([request.scope["query_string"], body]).decode()
        pairs = parse_qsl(form, keep_blank_values=True, errors="strict", max_num_fields=_MOST_FIELDS)
    except ValueError:
        raise invalid(f"The body must be a form in UTF-8, with at most {_MOST_FIELDS} fields.") from None
    tree: dict[str, Any] = {}
    for name, value in pairs:
        *parents, leaf = name.split(".", _DEEPEST)
        node = tree
        for parent in parents:
            if not isinstance(node := node.setdefault(parent, {}), dict):
                raise invalid(f"The field {quoted(name)} is part of another that has a value of its own.")
        node[leaf] = value
    return str(tree.get("Action", "")), _fields(tree)


def _fields(node: dict[str, Any]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in node.items():
        singular = name.removesuffix("s")
        if singular in _LISTS:
            fields[singular + "s"] = _items(value)
        elif singular in _MAPS:
            fields[singular + "s"] = dict(_pair(singular, item) for item in _items(value))
        elif name.endswith("BatchRequestEntry"):
            fields["Entries"] = [_fields(item) if isinstance(item, dict) else item for item in _items(value)]
        else:
            fields[name] = value
    return fields


def _items(value: Any) -> list[Any]:
    """Turns numbered fields into a list. A lone item may have no number, and an empty field is an empty list."""
    if isinstance(value, dict) and all(map(str.isdecimal, value)):
        return [value[number] for number in sorted(value, key=lambda number: (len(number), number))]
    return [value] if value else []


def _pair(name: str, item: Any) -> tuple[str, Any]:
    if not isinstance(item, dict) or not isinstance(key := item.get(_MAPS[name]), str):
        raise invalid(f"Each {name} needs a {_MAPS[name]}, as in {name}.1.{_MAPS[name]}.")
    return key, item.get("Value", "")


def _xml_reply(action: str, result: View, request_id: str) -> Response:
    parts = {} if action in _NO_RESULT else {f"{action}Result": result}
    return _document(f"{action}Response", parts | {"ResponseMetadata": {"RequestId": request_id}}, 200)


def _xml_refusal(error: SqsError, request_id: str) -> Response:
    fields = {"Type": error.at_fault, "Code": error.code, "Message": error.message, "Detail": ""}
    return _document("ErrorResponse", {"Error": fields, "RequestId": request_id}, error.status)


def _document(name: str, parts: View, status: int) -> Response:
    root = Element(name, xmlns=_NAMESPACE)
    for part, value in parts.items():
        _add(root, part, value)
    # A parser would turn a bare carriage return into a line feed, and the body's digest would be wrong.
    text = NOT_XML.sub("\ufffd", tostring(root, encoding="unicode")).replace("\r", "&#xD;")
    return Response(f'<?xml version="1.0" encoding="UTF-8"?>{text}', status, media_type="text/xml")


def _add(parent: Element, name: str, value: Any) -> None:
    if isinstance(value, list):
        for item in value:
            _add(parent, _ITEMS.get(name, f"{parent.tag}Entry"), item)
    elif (singular := name[:-1]) in _MAPS:
        for key, item in value.items():
            _add(parent, singular, {_MAPS[singular]: key, "Value": item})
    elif isinstance(value, dict):
        element = SubElement(parent, name)
        for field, item in value.items():
            _add(element, field, item)
    else:
        SubElement(parent, name).text = str(value).lower() if isinstance(value, bool) else str(value)


def _read_json(request: Request, body: bytes) -> tuple[str, dict[str, Any]]:
    try:
        fields = msgspec.json.decode(body or b"{}", type=dict[str, Any])
    except (ValueError, msgspec.DecodeError, RecursionError):
        raise invalid("The body must be a JSON object in UTF-8.") from None
    action = request.headers.get("x-amz-target", "").removeprefix("AmazonSQS.")
    return action, {name: value for name, value in fields.items() if value is not None}


def _json_reply(action: str, result: View, request_id: str) -> Response:
    return Json(result, media_type=_JSON_TYPE)


def _json_refusal(error: SqsError, request_id: str) -> Response:
    document = {"__type": f"com.amazonaws.sqs#{error.shape}", "message": error.message}
    return Json(document, error.status, {"x-amzn-query-error": f"{error.code};{error.at_fault}"}, _JSON_TYPE)
