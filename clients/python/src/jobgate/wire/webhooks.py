"""The Standard Webhooks signature, which alerts and pushed jobs carry."""

import base64
import hmac


def signing_key(secret: str) -> bytes:
    """Empty if the secret is not base64."""
    try:
        return base64.b64decode(secret.strip().removeprefix("whsec_"), validate=True)
    except ValueError:
        return b""


def webhook_headers(message_id: str, timestamp: int, body: bytes, key: bytes | None) -> dict[str, str]:
    sent = {"content-type": "application/json", "webhook-id": message_id, "webhook-timestamp": str(timestamp)}
    if key:
        signature = hmac.digest(key, f"{message_id}.{timestamp}.".encode() + body, "sha256")
        sent["webhook-signature"] = "v1," + base64.b64encode(signature).decode()
    return sent
