"""The Query protocol, which SDKs spoke until late 2023: a form with numbered fields comes in, and XML goes out."""

from typing import Any
from urllib.parse import parse_qsl
from xml.etree.ElementTree import Element, SubElement, tostring

from fastapi import Request, Response

from jobgate.rules.errors import quoted
from jobgate.service.views import View
from jobgate.sqs.errors import SqsError, invalid
from jobgate.sqs.message_attributes import NOT_XML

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


def read(request: Request, body: bytes) -> tuple[str, dict[str, Any]]:
    """Gives the fields as the JSON protocol has them."""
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
    """A lone item may come without its number, and an empty list as an empty field."""
    if isinstance(value, dict) and all(map(str.isdecimal, value)):
        return [value[number] for number in sorted(value, key=lambda number: (len(number), number))]
    return [value] if value else []


def _pair(name: str, item: Any) -> tuple[str, Any]:
    if not isinstance(item, dict) or not isinstance(key := item.get(_MAPS[name]), str):
        raise invalid(f"Each {name} needs a {_MAPS[name]}, as in {name}.1.{_MAPS[name]}.")
    return key, item.get("Value", "")


def reply(action: str, result: View, request_id: str) -> Response:
    parts = {} if action in _NO_RESULT else {f"{action}Result": result}
    return _document(f"{action}Response", parts | {"ResponseMetadata": {"RequestId": request_id}}, 200)


def refusal(error: SqsError, request_id: str) -> Response:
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
