"""The gateway's settings, from JOBGATE_* variables. docs/settings.md describes them."""

import contextlib
import os
from typing import Annotated, Any, Literal

import httpx
from pydantic import Field, HttpUrl, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from jobgate.rules.errors import StartupError, nearest
from jobgate.transport.errors import JobgateError
from jobgate.transport.network import proxy_for
from jobgate.wire.fields import KIB, MIB, NAME_PATTERN, PATTERN_MEANINGS
from jobgate.wire.webhooks import signing_key


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="JOBGATE_", env_ignore_empty=True, allow_inf_nan=False)

    database_url: SecretStr = SecretStr("sqlite:///jobgate.db")
    database_pool_size: int = Field(10, ge=5, le=200)
    database_timeout_seconds: float = Field(5, ge=1, le=300)
    redis_url: SecretStr | None = None
    redis_prefix: str | None = Field(None, max_length=64, pattern=NAME_PATTERN)
    root_key: SecretStr | None = None
    metrics_key: SecretStr | None = None
    sqs_secret: SecretStr | None = None
    public_url: str | None = None
    max_payload_bytes: int = Field(MIB, ge=KIB, le=8 * MIB)
    worker_timeout_seconds: float = Field(30, ge=0.3, le=3600)
    read_timeout_seconds: float = Field(15, ge=0.5, le=600)
    alert_webhook_url: SecretStr | None = None
    alert_webhook_secret: SecretStr | None = None
    cors_origins: Annotated[tuple[str, ...], NoDecode] = ()
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_requests: bool = False

    @field_validator("log_level", mode="before")
    @classmethod
    def _in_any_case(cls, level: str) -> str:
        return level.lower()

    @field_validator("cors_origins", mode="before")
    @classmethod
    def _as_browsers_send_them(cls, origins: str | tuple[str, ...]) -> tuple[str, ...]:
        return tuple(map(_origin, origins.replace(",", " ").split() if isinstance(origins, str) else origins))

    @field_validator("public_url")
    @classmethod
    def _a_base_for_urls(cls, text: str | None) -> str | None:
        if text is None:
            return None
        with contextlib.suppress(ValidationError):
            url = HttpUrl(text.strip())
            if not (url.username or url.password or set(text) & set("*?#")):
                return str(url).rstrip("/")
        raise ValueError("must be a scheme, a host and any path prefix, such as https://jobs.example.com")

    @field_validator("root_key", "metrics_key", "sqs_secret")
    @classmethod
    def _hard_to_guess(cls, key: SecretStr | None) -> SecretStr | None:
        if key is None:
            return None
        secret = key.get_secret_value().strip()
        if len(secret) < 24 or not (secret.isascii() and secret.isprintable()):
            raise ValueError("must be 24 or more ASCII characters; `openssl rand -hex 24` makes one")
        return SecretStr(secret)

    @field_validator("alert_webhook_url")
    @classmethod
    def _a_web_address(cls, url: SecretStr | None) -> SecretStr | None:
        if not url:
            return url
        try:
            HttpUrl(url.get_secret_value())
            proxy_for(httpx.URL(url.get_secret_value()))
        except ValidationError:
            raise ValueError("must be an http or https URL") from None
        except httpx.InvalidURL:
            raise ValueError("cannot be reached: it is not a valid URL") from None
        except JobgateError as error:
            raise ValueError(f"cannot be reached: {str(error).rstrip('.')}") from None
        return url

    @field_validator("alert_webhook_secret")
    @classmethod
    def _a_signing_key(cls, secret: SecretStr | None) -> SecretStr | None:
        if secret and len(signing_key(secret.get_secret_value())) < 16:
            raise ValueError("must be whsec_ and 16 or more bytes in base64; `openssl rand -base64 32` makes them")
        return secret


def _origin(text: str) -> str:
    with contextlib.suppress(ValidationError):
        url = HttpUrl(text)
        if url.path == "/" and not (url.query or url.fragment or url.username or "*" in text):
            return str(url).removesuffix("/")
    raise ValueError("must list origins with commas, each a scheme and a host such as https://ops.example.com")


def _check_for_misspellings() -> None:
    """Refuses a near miss of a setting's name, which could start an empty database. Others may be another tool's."""
    known = [name.upper() for name in Settings.model_fields]
    for name in (name.upper().removeprefix("JOBGATE_") for name in os.environ if name.startswith("JOBGATE_")):
        if name not in known and (close := nearest(name, known, cutoff=0.9)):
            raise StartupError(f"JOBGATE_{name} is not a setting. Did you mean JOBGATE_{close}?")


def load_settings(**given: Any) -> Settings:
    """Reads the settings. An error names a wrong one without its value, which may be a secret."""
    _check_for_misspellings()
    try:
        return Settings(**given)
    except ValidationError as errors:
        error = errors.errors()[0]
        meaning = PATTERN_MEANINGS.get(error.get("ctx", {}).get("pattern", ""))
        why = meaning or error["msg"].removeprefix("Value error, ").replace("Input should", "must")
        raise StartupError(f"JOBGATE_{str(error['loc'][0]).upper()} {why}.") from None
