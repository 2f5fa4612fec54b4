"""The sections of `churnwatch.toml` that belong to single models, and what all sections share."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from churnwatch.schemas.times import parse_duration

Duration = Annotated[int, BeforeValidator(lambda text: parse_duration(str(text)))]
Share = Annotated[float, Field(ge=0, le=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)
