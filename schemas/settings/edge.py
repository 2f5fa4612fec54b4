"""Settings of the `edge` model, and its paper's as a preset."""

from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from churnwatch.schemas.settings import Section, Share

_PAPER: dict[str, Any] = {
    "context_weight": 0.02,
    "smoothness_weight": 0.01,
    "dynamics_weights": (0.01,),
    "penalty_weight": 1e-5,
    "learning_rate": 0.017,
    "epochs": 8,
    "warm_epochs": 8,
    "epsilon": 1.0,
}


class EdgeSettings(Section):
    alert_threshold: Share | None = None  # without one there are no alerts for single edges
    embeddings: bool = False

    preset: Literal["default", "paper"] = "default"  # the settings below override it
    embedding_layers: tuple[PositiveInt, ...] = Field(default=(50,), min_length=1)
    prediction_layers: tuple[PositiveInt, ...] = (50,)

    # Equation 1. Its beta is split in two, so that validation can choose among the dynamics weights.
    context_weight: NonNegativeFloat = 0.002
    smoothness_weight: NonNegativeFloat = 0.002
    dynamics_weights: tuple[NonNegativeFloat, ...] = Field(default=(0.0, 0.05), min_length=1)
    penalty_weight: NonNegativeFloat | None = None  # by the number of edges learned from

    schedule: Literal["co-train", "alternate"] = "co-train"
    learning_rate: PositiveFloat = 0.005
    epochs: PositiveInt = 6
    warm_epochs: PositiveInt = 3
    batch_size: PositiveInt = 1024
    device: Literal["auto", "cpu"] = "auto"
    seed: NonNegativeInt = 0

    # The walk of equation 14.
    contexts: PositiveInt = 4
    epsilon: float = Field(default=0.5, gt=0, le=1)
    p: PositiveFloat = 1.0
    q: PositiveFloat = 0.05

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, given: Any) -> Any:
        return _PAPER | given if isinstance(given, dict) and given.get("preset") == "paper" else given

    def supervised_only(self) -> Self:
        """The paper's RS: the same network with only the supervised loss and the penalty."""
        return self.model_copy(update={"context_weight": 0, "smoothness_weight": 0, "dynamics_weights": (0,)})
