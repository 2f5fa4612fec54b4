"""Trackers of the state and features that every model shares."""

from churnwatch.models.base import Tracker
from churnwatch.models.features.billing import BillingTracker
from churnwatch.models.features.contacts import ContactTracker
from churnwatch.models.features.engagement import EngagementTracker
from churnwatch.models.features.plays import PlayTracker
from churnwatch.models.features.profiles import ProfileTracker
from churnwatch.models.features.values import ValueTracker

TRACKERS: tuple[type[Tracker], ...] = (
    EngagementTracker,
    BillingTracker,
    ValueTracker,
    ProfileTracker,
    PlayTracker,
    ContactTracker,
)
