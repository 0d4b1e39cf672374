"""Reading of text files in UTF-8, UTF-16 or Windows-1252, which may be gzip-compressed."""

import codecs
import gzip
import io
import math
import tomllib
import unicodedata
import zlib
from collections.abc import Iterator
from pathlib import Path

from charset_normalizer import from_bytes
from pydantic import TypeAdapter, ValidationError

from behrt.errors import FieldError, InputError

_CODECS = {"utf_16": "utf_16", "utf_8": "utf_8_sig", "cp1252": "cp1252"}
"""The codec for each supported encoding, in order of precedence."""


def get_format_suffix(path: Path) -> str:
    """Return the lowercase suffix of `path`, ignoring a trailing `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_lines(path: Path) -> Iterator[str]:
    for block in read_blocks(path, 2**18):
        yield from io.StringIO(block)


def read_blocks(path: Path, block_size: int) -> Iterator[str]:
    """Yield whole lines, about `block_size` bytes at a time, in NFC and with LF line ends."""
    newline_decoder = io.IncrementalNewlineDecoder(None, translate=True)
    pending_texts: list[str] = []
    try:
        for text in _decode_chunks(path, block_size):
            lines, line_end, remainder = newline_decoder.decode(text).rpartition("\n")
            if line_end:
                yield unicodedata.normalize("NFC", "".join([*pending_texts, lines, line_end]))
                pending_texts.clear()
            pending_texts.append(remainder)
    except UnicodeError:
        raise InputError(
            f"{path}: the encoding is not UTF-8, UTF-16 or Windows-1252 throughout; "
            "save the file as UTF-8"
        ) from None
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError(f"{path}: the gzip file is corrupt or truncated") from None
    if last_line := "".join(pending_texts):
        yield unicodedata.normalize("NFC", last_line)


def read_toml[T](path: Path, schema: type[T]) -> T:
    try:
        return TypeAdapter(schema).validate_python(tomllib.loads("".join(read_lines(path))))
    except ValidationError as error:
        raise InputError(f"{path}: {FieldError.from_validation_error(error)}") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: not valid TOML: {error}") from None


def _decode_chunks(path: Path, chunk_size: int) -> Iterator[str]:
    """Decode in one pass. The first chunk that is not ASCII determines the encoding."""
    open_file = gzip.open if path.name.lower().endswith(".gz") else open
    decoder = None
    with open_file(path, "rb") as stream:
        while chunk := stream.read(chunk_size):
            if not decoder and not chunk.isascii():
                # The sample must not end inside a UTF-8 sequence or a UTF-16 code unit.
                while not chunk[-1:].isascii() and (continuation := stream.read(2)):
                    chunk += continuation
                decoder = codecs.getincrementaldecoder(_detect_codec(chunk))()
            yield decoder.decode(chunk) if decoder else chunk.decode("ascii")
    if decoder:
        yield decoder.decode(b"", final=True)


def _detect_codec(sample: bytes) -> str:
    # Codes and units are not prose, so only validity counts, and not the language scores.
    matches = from_bytes(
        sample, cp_isolation=[*_CODECS], threshold=math.inf, preemptive_behaviour=False
    )
    encodings = {encoding for match in matches for encoding in match.could_be_from_charset}
    return next((codec for name, codec in _CODECS.items() if name in encodings), "utf_8_sig")
