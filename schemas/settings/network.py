"""Settings of the `network` model."""

from typing import Literal, Self

from pydantic import Field, model_validator

from churnwatch.schemas.settings import Duration, Section
from churnwatch.schemas.times import DAY

ClassifierName = Literal["wvrn", "cdrn", "nlb", "spa"]
Weighting = Literal["count", "duration", "binary"]
Term = Literal["short", "long"]


class NetworkSettings(Section):
    classifier: ClassifierName = "nlb"
    weighting: Weighting = "count"
    term: Term = "long"
    # One call stays in view for three half-lives: the paper's month and three months.
    short_half_life: Duration = 10 * DAY
    long_half_life: Duration = 30 * DAY
    hub_contacts: int = Field(default=1000, ge=1)  # a number with more contacts than this influences nobody

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if not 0 < self.short_half_life <= self.long_half_life:
            raise ValueError("short_half_life must be above 0 and at most long_half_life")
        return self
