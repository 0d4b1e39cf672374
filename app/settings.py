"""The server's settings. `app.arguments` generates a command-line option for every field."""

import json
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Annotated, Self

from pydantic import (
    AfterValidator,
    Field,
    FilePath,
    HttpUrl,
    SecretStr,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from app import DEMO_BUNDLE_PATH
from app.host_names import is_loopback, parse_host
from behrt.errors import InputError
from behrt.inference.engines import BATCH_POSITIONS
from behrt.inference.precisions import PRECISION_HELP, Precision
from behrt.inference.session import Device
from behrt.schema.parsing import InputLimits
from behrt.sources import CODE_MAP_HELP, UNIT_MAP_HELP
from behrt.sources.code_tables import read_site_maps
from behrt.sources.layout import Layout
from behrt.system.cpu_quota import count_usable_cores
from behrt.system.text_files import read_toml
from behrt.terminology.catalog import SiteMaps

Count = Annotated[int, Field(gt=0)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
_MIB = 2**20


class Settings(BaseSettings, InputLimits):
    """Serve a bundle over HTTP. Options are also variables: --max-queue is BEHRT_MAX_QUEUE."""

    model_config = SettingsConfigDict(env_prefix="BEHRT_", env_ignore_empty=True)

    model: Path | None = Field(None, description="directory of the bundle to serve")
    demo: bool = Field(False, description="serve the bundle trained on synthetic patients")
    host: str = Field("127.0.0.1", description="bind address; non-loopback requires --api-keys")
    port: int = Field(8000, ge=0, le=65535, description="TCP port")
    api_keys: SecretStr = Field(SecretStr(""), description="comma-separated bearer keys")
    metrics_keys: SecretStr = Field(SecretStr(""), description="keys valid for /metrics only")
    behind_gateway: bool = Field(False, description="require no key: a gateway authenticates")
    allowed_hosts: Annotated[list[Annotated[str, AfterValidator(parse_host)]], NoDecode] = Field(
        [], description="Host headers to accept besides loopback; default with keys: any"
    )
    caller_header: str = Field("", description="header with the user name for the audit log")
    tls_cert: FilePath | None = Field(None, description="PEM certificate chain, to serve HTTPS")
    tls_key: FilePath | None = Field(None, description="unencrypted PEM private key")
    device: Device = Field("auto", description="auto selects CUDA if it loads")
    precision: Precision = Field("auto", description=PRECISION_HELP)
    batch_slots: Count | None = Field(
        None,
        description=f"token positions per GPU batch, {BATCH_POSITIONS} if unset; "
        "setting it also enables batching on a CPU",
    )
    workers: Count = Field(count_usable_cores(), description="worker processes for single journeys")
    stay_gap_minutes: float | None = Field(
        None, ge=0, le=1e6, description="maximum gap within one stay; if unset, as in training"
    )
    code_map: Path | None = Field(None, description=CODE_MAP_HELP)
    unit_map: Path | None = Field(None, description=UNIT_MAP_HELP)
    layout: FilePath | None = Field(None, description="layout.toml, for its [values.type]")
    cds_issuers: dict[str, Path] = Field({}, description="ISSUER=FILE: a CDS client's JWK Set")
    public_url: HttpUrl | None = Field(None, description="base URL that CDS clients use")
    fhir_servers: list[HttpUrl] = Field([], description="base URLs allowed for FHIR pagination")
    max_fhir_pages: Count = Field(20, description="additional pages fetched per hook call")
    fhir_timeout_seconds: Seconds = Field(5, description="timeout for all pages of a hook call")
    max_journey_bytes: Count = Field(10 * _MIB, description="journey size, before and after gzip")
    max_batch_bytes: Count = Field(
        64 * _MIB, description="batch or FHIR body size, before and after gzip"
    )
    max_batch_journeys: Count = Field(1000, description="journeys per batch")
    max_bytes_in_flight: Count = Field(256 * _MIB, description="total size of buffered bodies")
    max_connections: Count = Field(10_000, description="open connections; others are closed")
    max_queue: Count = Field(256, description="queued requests per worker pool")
    max_explain_queue: Count = Field(16, description="queued explanation requests")
    max_explained_slots: Count = Field(8192, description="token positions times tasks per request")
    reasons_seconds: float = Field(
        0.4, ge=0, le=60, description="timeout for FHIR and CDS Hooks explanations; 0 disables them"
    )
    body_timeout_seconds: Seconds = Field(60, description="timeout for receiving a request")
    queue_timeout_seconds: Seconds = Field(10, description="maximum queue time of a single journey")
    stuck_seconds: Seconds = Field(
        30, description="worker timeout for single journeys; exceeding it fails liveness"
    )
    work_timeout_seconds: Seconds = Field(300, description="timeout for any worker response")
    drain_seconds: float = Field(
        0, ge=0, le=3600, description="time to keep listening after SIGTERM"
    )

    @field_validator("allowed_hosts", mode="before")
    @classmethod
    def _split_hosts(cls, hosts: object) -> object:
        """Split a variable that is a JSON array, or is separated by commas or spaces."""
        if not isinstance(hosts, str):
            return hosts
        with suppress(ValueError):
            return json.loads(hosts)
        return hosts.replace(",", " ").split()

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.demo == (self.model is not None):
            raise InputError("specify either --model BUNDLE or --demo")
        if not (self.is_authenticated or is_loopback(self.host)):
            raise InputError(
                f"--host {self.host} is not a loopback address: set BEHRT_API_KEYS, or pass "
                "--behind-gateway if a gateway authenticates callers"
            )
        if (self.tls_cert is None) != (self.tls_key is None):
            raise InputError("specify --tls-cert and --tls-key together")
        if self.cds_issuers and not self.public_url:
            raise InputError("--cds-issuers requires --public-url, the audience of the tokens")
        if self.max_bytes_in_flight < max(self.max_journey_bytes, self.max_batch_bytes):
            raise InputError(
                "--max-bytes-in-flight must be at least --max-journey-bytes and --max-batch-bytes"
            )
        return self

    @property
    def is_authenticated(self) -> bool:
        """Whether this server or a gateway authenticates callers."""
        return bool(split_keys(self.api_keys)) or self.behind_gateway

    @property
    def bundle_path(self) -> Path:
        return self.model or DEMO_BUNDLE_PATH

    @cached_property
    def site_maps(self) -> SiteMaps:
        """Read once, so that a restarted worker uses the same maps as the others."""
        return read_site_maps(self.code_map, self.unit_map)

    @cached_property
    def site_layout(self) -> Layout:
        """The parsed `layout`. It is read once, so a restarted worker uses the same one."""
        return read_toml(self.layout, Layout) if self.layout else Layout()


def split_keys(keys: SecretStr) -> list[bytes]:
    stripped_keys = (key.strip() for key in keys.get_secret_value().split(","))
    return [key.encode() for key in stripped_keys if key]
