"""Settings of the `sequence` model."""

from churnwatch.schemas.settings import Section


class SequenceSettings(Section):
    pass
