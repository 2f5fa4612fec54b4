"""How hard overfitting is held back."""

from typing import NamedTuple


class Restraint(NamedTuple):
    linear_penalty: float
    leaf_penalty: float
    feature_share: float  # that each tree may use
    min_rounds: int


FOR_INACTIVITY = Restraint(linear_penalty=500, leaf_penalty=25, feature_share=0.3, min_rounds=30)
# All of a subscriber's examples up to one expiry share one outcome, so a sample holds far fewer outcomes.
FOR_SUBSCRIPTIONS = Restraint(linear_penalty=1200, leaf_penalty=60, feature_share=0.12, min_rounds=60)
