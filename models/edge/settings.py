"""The edge model's settings, and the paper's as a preset."""

from typing import Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

PAPER: dict[str, Any] = {
    "embedding_layers": (50,),
    "prediction_layers": (50,),
    "context_weight": 0.02,
    "smoothness_weight": 0.01,
    "dynamics_weights": (0.01,),
    "penalty_weight": 1e-5,
    "learning_rate": 0.017,
    "context_learning_rate": 0.017,
    "epochs": 8,
    "warm_epochs": 8,
    "batch_size": 1024,
    "contexts": 4,
    "epsilon": 1.0,
    "p": 1.0,
    "q": 0.05,
}


class EdgeSettings(BaseModel):
    """Settings given beside `preset = "paper"` override the preset's."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    preset: Literal["default", "paper"] = "default"

    embedding_layers: tuple[PositiveInt, ...] = Field((64, 32), min_length=1)
    prediction_layers: tuple[PositiveInt, ...] = (32,)

    # Equation 1. Its beta is split in two, so that validation can choose among the dynamics weights.
    context_weight: NonNegativeFloat = 0.002
    smoothness_weight: NonNegativeFloat = 0.002
    dynamics_weights: tuple[NonNegativeFloat, ...] = Field((0.0, 0.05), min_length=1)
    penalty_weight: NonNegativeFloat = 1e-4

    schedule: Literal["co-train", "alternate"] = "co-train"
    learning_rate: PositiveFloat = 0.005
    context_learning_rate: PositiveFloat = 0.05
    epochs: PositiveInt = 6
    warm_epochs: PositiveInt = 2
    batch_size: PositiveInt = 1024
    device: Literal["auto", "cpu"] = "auto"
    seed: NonNegativeInt = 0

    # The walk of equation 14.
    contexts: PositiveInt = 4
    negatives: PositiveInt = 2
    similar_nodes: PositiveInt = 5
    epsilon: float = Field(0.5, gt=0, le=1)
    p: PositiveFloat = 1.0
    q: PositiveFloat = 0.05

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, given: Any) -> Any:
        return PAPER | given if isinstance(given, dict) and given.get("preset") == "paper" else given

    def supervised_only(self) -> "EdgeSettings":
        """The paper's RS: the same network with only the supervised loss and the penalty."""
        return self.model_copy(
            update={"context_weight": 0.0, "smoothness_weight": 0.0, "dynamics_weights": (0.0,)}
        )
