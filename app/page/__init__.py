"""The web page for clinicians: static files that use only the public API."""

from pathlib import Path

from fastapi import FastAPI, HTTPException, Response
from fastapi.responses import FileResponse

from app import EXAMPLE_JOURNEY_PATH

_STATIC_DIRECTORY = Path(__file__).parent
_ASSET_PATHS = {
    path.name: path
    for path in (
        *_STATIC_DIRECTORY.glob("*.js"),
        *_STATIC_DIRECTORY.glob("*.css"),
        *_STATIC_DIRECTORY.glob("*.json"),
        *EXAMPLE_JOURNEY_PATH.parent.glob("example*.json"),
    )
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def add_page_routes(api: FastAPI) -> None:
    """Serve the files without authentication: they contain no patient or model data."""

    @api.get("/", include_in_schema=False)
    async def get_page() -> Response:
        return FileResponse(_STATIC_DIRECTORY / "index.html", headers=_HEADERS)

    @api.get("/page/{name}", include_in_schema=False)
    async def get_asset(name: str) -> Response:
        if name not in _ASSET_PATHS:
            raise HTTPException(404)
        return FileResponse(_ASSET_PATHS[name], headers=_HEADERS)
