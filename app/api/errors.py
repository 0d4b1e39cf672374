"""HTTP error responses, all in RFC 9457 format."""

from collections.abc import Mapping

import orjson
from fastapi import Request, Response
from starlette.exceptions import HTTPException

from app.problems import PROBLEM_MEDIA_TYPE, Problem, convert_error_to_problem, make_problem
from behrt.errors import InputError

RETRY_HEADERS = {"Retry-After": "1"}


def make_problem_response(problem: Problem, headers: Mapping[str, str] | None = None) -> Response:
    return Response(orjson.dumps(problem), problem["status"], headers, PROBLEM_MEDIA_TYPE)


async def handle_http_error(_: Request, error: HTTPException) -> Response:
    return make_problem_response(make_problem(error.status_code, error.detail), error.headers)


async def handle_input_error(_: Request, error: InputError) -> Response:
    return make_problem_response(convert_error_to_problem(error))
