"""Settings of the `survival` model."""

from typing import Literal

from churnwatch.schemas.settings import Section


class SurvivalSettings(Section):
    estimator: Literal["best", "logistic", "cox", "forest", "cox+forest"] = "best"
