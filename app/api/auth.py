"""API key authentication, and the key ids that appear in the audit log."""

import hashlib
import hmac

from fastapi import HTTPException, Request

from app.observability.audit import get_request_context
from app.settings import Settings, split_keys


def get_bearer_token(request: Request) -> bytes:
    header = get_request_context(request.scope).headers.get(b"authorization", b"")
    scheme, _, token = header.partition(b" ")
    return token.strip() if scheme.lower() == b"bearer" else b""


def compute_key_id(key: bytes) -> str:
    """Hash `key` with a slow function, so that the log does not enable brute-force guessing."""
    return "key:" + hashlib.pbkdf2_hmac("sha256", key, b"behrt-risk", 50_000, 4).hex()


def make_unauthorized_error(detail: str) -> HTTPException:
    return HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})


class ApiKeyAuthenticator:
    def __init__(self, settings: Settings) -> None:
        self.key_ids = {key: compute_key_id(key) for key in split_keys(settings.api_keys)}
        self._metrics_key_ids = self.key_ids | {
            key: compute_key_id(key) for key in split_keys(settings.metrics_keys)
        }

    def authenticate_request(self, request: Request, accepts_metrics_keys: bool = False) -> None:
        """Record the caller for the audit log, or raise a 401. With no keys, allow any request."""
        key_ids = self._metrics_key_ids if accepts_metrics_keys else self.key_ids
        if not key_ids:
            return
        token = get_bearer_token(request)
        matches = [key_id for key, key_id in key_ids.items() if hmac.compare_digest(token, key)]
        if not matches:
            raise make_unauthorized_error(
                "Send a valid key in the header Authorization: Bearer KEY"
            )
        get_request_context(request.scope).caller = matches[0]
