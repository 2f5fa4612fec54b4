"""Settings of the `edge` model."""

from churnwatch.schemas.settings import Section


class EdgeSettings(Section):
    pass
