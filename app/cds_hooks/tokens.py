"""Verify the signed JWT that authenticates a CDS client."""

import heapq
import time
from pathlib import Path

import jwt

from behrt.errors import InputError

_ALGORITHMS = [f"{family}{bits}" for family in ("ES", "RS", "PS") for bits in (256, 384, 512)]
_CLOCK_SKEW_SECONDS = 60
_MAX_LIFETIME_SECONDS = 3600

type _TokenId = tuple[str, str]
"""The `iss` and `jti` claims."""


class TokenError(Exception):
    """The reason that a token was rejected. The message includes no part of the token."""


class TokenVerifier:
    """Keys come only from the JWK Set files in `key_sets`. A token's `jku` is never fetched."""

    def __init__(self, key_sets: dict[str, Path]) -> None:
        self._keys = {issuer: _read_key_set(path) for issuer, path in key_sets.items()}
        self._used_token_ids: set[_TokenId] = set()
        self._expiry_heap: list[tuple[float, _TokenId]] = []

    def verify_token(self, token: str, audience: str) -> str:
        """Return the token's issuer, or raise `TokenError`."""
        try:
            unverified = jwt.decode_complete(token, options={"verify_signature": False})
            header, issuer = unverified["header"], str(unverified["payload"].get("iss"))
            key = self._keys.get(issuer, {}).get(header.get("kid"))
            if header.get("typ") != "JWT" or not key:
                raise TokenError("typ is not JWT, or iss and kid match no key of --cds-issuers")
            claims = jwt.decode(
                token,
                key.key,
                _ALGORITHMS,
                {"require": ["iss", "aud", "exp", "iat", "jti"]},
                audience=audience,
                leeway=_CLOCK_SKEW_SECONDS,
            )
        except (jwt.PyJWTError, TypeError, ValueError, OverflowError) as error:
            raise TokenError(type(error).__name__) from None
        self._record_token_use((issuer, claims["jti"]), float(claims["exp"]))
        return issuer

    def _record_token_use(self, token_id: _TokenId, expiry: float) -> None:
        """Reject a replayed token. The lifetime limit bounds how long an id must be stored."""
        now = time.time()
        while self._expiry_heap and self._expiry_heap[0][0] < now - _CLOCK_SKEW_SECONDS:
            self._used_token_ids.remove(heapq.heappop(self._expiry_heap)[1])
        if expiry > now + _MAX_LIFETIME_SECONDS + _CLOCK_SKEW_SECONDS:
            raise TokenError(f"exp is more than {_MAX_LIFETIME_SECONDS} seconds in the future")
        if token_id in self._used_token_ids:
            raise TokenError("jti has already been used")
        self._used_token_ids.add(token_id)
        heapq.heappush(self._expiry_heap, (expiry, token_id))


def _read_key_set(path: Path) -> dict[str | None, jwt.PyJWK]:
    try:
        keys = jwt.PyJWKSet.from_json(path.read_text("utf-8-sig")).keys
    except (jwt.PyJWTError, ValueError, AttributeError):
        raise InputError(f"{path}: not a JWK Set with a usable key") from None
    return {key.key_id: key for key in keys if key.key_id}
