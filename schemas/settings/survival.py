"""Settings of the `survival` model."""

from churnwatch.schemas.settings import Section


class SurvivalSettings(Section):
    pass
