"""Fetch the remaining pages of a prefetched search. The server makes no other outbound request."""

import asyncio
import re
import ssl
from functools import cache
from typing import Any

import httpx

from app.cds_hooks.services import HookCall
from app.settings import Settings
from behrt.errors import FieldError, IncompleteRecordError
from behrt.schema.parsing import load_json
from behrt.sources.fhir.bundles import get_link_url

_PATH_TRAVERSAL = re.compile(r"(?i)%2[ef5]|%5c|\\|\.\.")


def get_allowed_server(call: HookCall, settings: Settings) -> httpx.URL:
    """Return the call's `fhirServer`, which must be in `settings.fhir_servers`."""
    for allowed_url in map(str, settings.fhir_servers):
        if allowed_url.rstrip("/") == (call.fhir_server or "").rstrip("/"):
            return httpx.URL(allowed_url)
    raise IncompleteRecordError(
        "A prefetched search has more pages, and fhirServer is not in --fhir-servers"
    )


def fetch_remaining_pages(
    call: HookCall, next_page_urls: dict[str, str], settings: Settings
) -> dict[str, list[Any]]:
    """Follow `next_page_urls` to their last pages, within shared page, byte and time limits."""
    try:
        return asyncio.run(_PageFetcher(call, settings).fetch_pages(next_page_urls))
    except (httpx.HTTPError, httpx.InvalidURL, TimeoutError, FieldError, UnicodeError) as error:
        raise IncompleteRecordError(
            f"Fetching the next page of a search failed ({type(error).__name__})"
        ) from None


class _PageFetcher:
    def __init__(self, call: HookCall, settings: Settings) -> None:
        self.settings = settings
        self.base_url = get_allowed_server(call, settings)
        self.page_count = 0
        self.byte_count = 0
        self.headers = {"Accept": "application/fhir+json", "Accept-Encoding": "identity"}
        if call.fhir_authorization:
            self.headers["Authorization"] = f"Bearer {call.fhir_authorization.access_token}"

    async def fetch_pages(self, next_page_urls: dict[str, str]) -> dict[str, list[Any]]:
        pages: dict[str, list[Any]] = {key: [] for key in next_page_urls}
        # A redirect, or a proxy from the environment, could send the token to another host.
        client = httpx.AsyncClient(
            verify=_create_ssl_context(), follow_redirects=False, trust_env=False
        )
        async with asyncio.timeout(self.settings.fhir_timeout_seconds), client:
            for key in next_page_urls:
                url: str | None = next_page_urls[key]
                while url:
                    pages[key].append(await self._fetch_page(client, httpx.URL(url)))
                    url = get_link_url(pages[key][-1], "next")
        return pages

    async def _fetch_page(self, client: httpx.AsyncClient, url: httpx.URL) -> Any:
        max_pages, max_bytes = self.settings.max_fhir_pages, self.settings.max_batch_bytes
        if not _is_under_base_url(url, self.base_url):
            raise IncompleteRecordError("The next page's URL is not under fhirServer")
        if self.page_count >= max_pages:
            raise IncompleteRecordError(f"The searches exceed max_fhir_pages={max_pages}")
        self.page_count += 1
        content = bytearray()
        async with client.stream("GET", url, headers=self.headers) as response:
            if response.status_code != 200:
                raise IncompleteRecordError(
                    f"The FHIR server returned status {response.status_code} for a page"
                )
            async for chunk in response.aiter_raw():
                content += chunk
                self.byte_count += len(chunk)
                if self.byte_count > max_bytes:
                    raise IncompleteRecordError(f"The pages exceed max_batch_bytes={max_bytes}")
        return load_json(bytes(content))


def _is_under_base_url(url: httpx.URL, base_url: httpx.URL) -> bool:
    path = url.raw_path.decode().partition("?")[0]
    return (
        (url.scheme, url.netloc, url.userinfo) == (base_url.scheme, base_url.netloc, b"")
        and f"{path}/".startswith(base_url.path.rstrip("/") + "/")
        and not _PATH_TRAVERSAL.search(path)
    )


@cache
def _create_ssl_context() -> ssl.SSLContext:
    return ssl.create_default_context()
