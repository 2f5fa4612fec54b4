"""Settings of the `network` model."""

from churnwatch.schemas.settings import Section


class NetworkSettings(Section):
    pass
