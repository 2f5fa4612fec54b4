"""Settings, from `churnwatch.toml`, `CHURNWATCH_*` variables and options, in rising precedence."""

import codecs
import os
import tomllib
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import available_timezones

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SecretStr,
    ValidationError,
    model_validator,
)
from pydantic_settings import BaseSettings, EnvSettingsSource, NoDecode, SettingsConfigDict, SettingsError

from churnwatch.schemas.errors import ChurnwatchError
from churnwatch.schemas.events import STREAMS
from churnwatch.schemas.settings import Duration, Section, Share
from churnwatch.schemas.settings.edge import EdgeSettings
from churnwatch.schemas.settings.network import NetworkSettings
from churnwatch.schemas.settings.sequence import SequenceSettings
from churnwatch.schemas.settings.survival import SurvivalSettings
from churnwatch.schemas.times import DAY, HOUR, MINUTE, Calendar, format_duration

CONFIG_FILE = "churnwatch.toml"
LOOPBACK = ("127.0.0.1", "localhost", "::1")
_PREFIX = "CHURNWATCH_"


def _time_zone(name: str) -> str:
    if name != "UTC" and name not in available_timezones():
        raise ValueError(f"{name!r} is not a time zone such as UTC or Europe/Berlin")
    return name


def _encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError as error:
        raise ValueError(str(error)) from None


def _model_names(names: Any) -> Any:
    if not isinstance(names, str):
        return names
    return () if names.strip() == "none" else tuple(name.strip() for name in names.split(","))


TopicName = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,200}$")]


class Source(Section):
    """Where one stream comes from, and how its records map onto ours."""

    topic: TopicName | None = None
    file: str | None = None
    columns: dict[str, str] = {}  # ours = "theirs"; a dot reaches into a nested field
    where: dict[str, list[str]] = {}  # for a topic that holds several kinds of record
    ignore: list[str] = []
    time_format: str | None = None  # a strftime pattern, or epoch_s, epoch_ms, epoch_us, epoch_ns
    date_order: Literal["dmy", "mdy"] | None = None
    encoding: Annotated[str, AfterValidator(_encoding)] = "utf-8"


class Alerts(Section):
    budget: Share = 0.01  # of the scored customers, a day
    threshold: Share | None = None  # replaces the budget
    rank_by: Literal["risk", "revenue"] = "risk"
    cooldown: Duration | None = None  # the horizon
    expire_after: Duration = DAY
    catch_up_after: Duration | None = None  # a close this far behind sends none: a window, or an hour
    clear_below: Share = 0.5  # of the probability at the alert
    cap: int = Field(default=4, ge=1, le=16)
    cap_period: Duration | None = None  # six cooldowns
    holdout: Share = 0.0


class Topics(Section):
    estimates: TopicName = "churn.estimates"
    alerts: TopicName = "churn.alerts"
    rejected: TopicName = "churn.rejected"
    partitions: int = Field(default=4, ge=1, le=4096)
    replication: int | None = Field(default=None, ge=1)  # three, or every broker if there are fewer


class Security(Section):
    protocol: Literal["plaintext", "ssl", "sasl_plaintext", "sasl_ssl"] = "plaintext"
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"
    username: str | None = None
    password: SecretStr | None = None
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.protocol.startswith("sasl") != bool(self.username and self.password):
            raise ValueError("username and password go with protocol sasl_ssl or sasl_plaintext")
        for file in (self.ca_file, self.cert_file, self.key_file):
            if file and not self.protocol.endswith("ssl"):
                raise ValueError("certificates go with protocol ssl or sasl_ssl")
            if file and not file.is_file():
                raise ValueError(f"{file} does not exist")
        return self


class Registry(Section):
    """With a URL, Avro records are read as well as JSON."""

    url: str | None = None
    user_info: SecretStr | None = None  # user:password
    write_avro: bool = False

    @model_validator(mode="after")
    def _has_url(self) -> Self:
        if self.write_avro and not self.url:
            raise ValueError("write_avro needs a url")
        return self


class Worker(Section):
    data_dir: Path = Path("churnwatch-data")
    snapshot_every: Duration = MINUTE
    session_timeout: Duration = MINUTE // 3
    verbose: bool = False
    log_format: Literal["text", "json"] = "text"
    stall_timeout: Duration = 30 * MINUTE


class Web(Section):
    host: str = "127.0.0.1"
    port: int = Field(default=6066, ge=0, le=65535)  # 0 turns the dashboard off
    token: SecretStr | None = None

    @model_validator(mode="after")
    def _closed(self) -> Self:
        if self.host not in LOOPBACK and len(self.token.get_secret_value() if self.token else "") < 16:
            raise ValueError("a host other than loopback needs a token of at least 16 characters")
        return self


class Config(BaseSettings):
    model_config = SettingsConfigDict(extra="forbid", frozen=True, validate_default=False)

    churn: Literal["inactivity", "subscription"] = "inactivity"
    horizon: Duration = 14 * DAY
    window: Duration = DAY
    grace: Duration = 5 * MINUTE
    idle_after: Duration = MINUTE
    repeat_horizon: Duration = 7 * DAY
    trainer_timeout: Duration = 15 * MINUTE
    timezone: Annotated[str, AfterValidator(_time_zone)] = "UTC"
    shards: int = Field(default=4, ge=1, le=1024)  # a backtest uses one unless this is set
    models: Annotated[tuple[str, ...] | None, NoDecode, BeforeValidator(_model_names)] = None  # all
    broker: str = "127.0.0.1:9092"
    name: TopicName = "churnwatch"  # names the consumer groups and the internal topics
    secret: SecretStr = SecretStr("")  # keys the hashes of erased and opted-out ids
    streams: dict[str, Source] = {}
    alerts: Alerts = Alerts()
    topics: Topics = Topics()
    security: Security = Security()
    registry: Registry = Registry()
    worker: Worker = Worker()
    web: Web = Web()
    edge: EdgeSettings = EdgeSettings()
    network: NetworkSettings = NetworkSettings()
    sequence: SequenceSettings = SequenceSettings()
    survival: SurvivalSettings = SurvivalSettings()

    @classmethod
    def settings_customise_sources(cls, settings_cls: Any, init_settings: Any, **_: Any) -> Any:  # type: ignore[override]
        return (init_settings,)  # `load_config` reads the environment, to place it above the file

    @model_validator(mode="before")
    @classmethod
    def _default_horizon(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {"horizon": "30d" if given.get("churn") == "subscription" else "14d"} | given

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.window < MINUTE or DAY % self.window:
            raise ValueError("window must be between 1m and 1d, and divide a day")
        if not self.window <= self.horizon <= 365 * DAY or self.horizon % self.window:
            window = format_duration(self.window)
            raise ValueError(f"horizon must be a whole number of windows ({window}), and at most 365d")
        for name, source in self.streams.items():
            if name not in STREAMS:
                raise ValueError(f"unknown stream {name!r}; the streams are {', '.join(STREAMS)}")
            if any(not theirs.strip() for theirs in source.columns.values()):
                raise ValueError(f"streams.{name}.columns has an empty column name")
        return self

    @classmethod
    def checked(cls, given: dict[str, Any]) -> Self:
        try:
            return cls(**given)
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
            where = ".".join(map(str, first["loc"]))
            if first["type"] == "extra_forbidden":
                raise ChurnwatchError(f"unknown setting {where}") from None
            problem = first["msg"].removeprefix("Value error, ")
            raise ChurnwatchError(f"setting {where}: {problem}" if where else problem) from None

    @cached_property
    def calendar(self) -> Calendar:
        return Calendar(self.window, self.timezone)

    @property
    def horizon_days(self) -> float:
        return self.horizon / DAY

    @property
    def keeps_state_only(self) -> bool:
        return self.models == ()

    def by_subscription(self, level: str) -> bool:
        """Edges always churn by inactivity."""
        return level == "customer" and self.churn == "subscription"

    @property
    def cooldown(self) -> int:
        return self.horizon if self.alerts.cooldown is None else self.alerts.cooldown

    @property
    def train_every(self) -> int:
        return max(self.window, self.horizon // 7)

    @property
    def model_lag(self) -> int:
        """Event time from asking the trainer to using its answer."""
        return max(self.window, min(self.train_every, HOUR))

    def state_settings(self) -> dict[str, Any]:
        """Those that cannot change over existing state."""
        return {
            "shards": self.shards,
            "churn": self.churn,
            "horizon": format_duration(self.horizon),
            "window": format_duration(self.window),
            "timezone": self.timezone,
            "models": "all" if self.models is None else ",".join(sorted(self.models)) or "none",
        }

    def source(self, stream: str) -> Source:
        return self.streams.get(stream) or Source()

    def source_topic(self, stream: str) -> str:
        return self.source(stream).topic or ("churn.erasures" if stream == "erasures" else stream)


def load_config(file: Path | None = None, folder: Path | None = None, **options: Any) -> Config:
    """Options that are None are left to the environment, then to the file, then to the defaults.

    Without `file`, a churnwatch.toml in the data's `folder` is used, or else one in the current folder.
    """
    nearby = (place / CONFIG_FILE for place in (folder, Path()) if place)
    file = file or next((candidate for candidate in nearby if candidate.is_file()), None)
    given = _merge(_read_file(file), _read_environment())
    return Config.checked(_merge(given, {k: v for k, v in options.items() if v is not None}))


def _read_file(file: Path | None) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text("utf-8-sig")) if file else {}
    except (OSError, ValueError) as error:
        raise ChurnwatchError(f"cannot read {file}: {getattr(error, 'strerror', error)}") from None


def _read_environment() -> dict[str, Any]:
    for variable in os.environ:
        setting = variable.removeprefix(_PREFIX).lower().split("__")[0]
        ours = variable.startswith(_PREFIX) and not setting.startswith("test_")
        if ours and setting not in (*Config.model_fields, "config"):
            raise ChurnwatchError(f"unknown setting {variable}")
    try:
        return EnvSettingsSource(Config, env_prefix=_PREFIX, env_nested_delimiter="__")()
    except SettingsError as error:
        raise ChurnwatchError(str(error)) from None


def _merge(lower: dict[str, Any], upper: dict[str, Any]) -> dict[str, Any]:
    both = (key for key in upper if isinstance(upper[key], dict) and isinstance(lower.get(key), dict))
    return lower | upper | {key: _merge(lower[key], upper[key]) for key in both}
