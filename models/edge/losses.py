"""The four losses of equation 1. Each is a mean over the examples, or pairs, that it is given."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn.functional import softplus


def supervised_loss(risk: Tensor, label: Tensor) -> Tensor:
    """Equation 3: the squared error of the examples whose label is not censored (NaN)."""
    return (~label.isnan() * (label.nan_to_num() - risk).square()).mean()


def context_loss(embedding: Tensor, context_vectors: Tensor, known: Tensor, negatives: int) -> Tensor:
    """Equations 5 and 6 by negative sampling, over the examples that are not censored.

    `context_vectors` is (example, context, dimension). The batch is in random order, so the contexts of the
    `negatives` examples that follow one are its negative samples, and no further vectors are fetched.
    """
    shifts = range(negatives + 1)
    scores = torch.stack([embedding.roll(shift, 0) for shift in shifts], 1) @ context_vectors.mT
    counted = torch.stack([known.roll(shift) for shift in shifts], 1)
    signs = scores.new_tensor([-1.0] + [1.0] * negatives)[:, None]
    return (softplus(signs * scores).sum(2) * counted).sum() / len(embedding)


def smoothness_loss(embedding: Tensor, earlier_embedding: Tensor) -> Tensor:
    """The first term of equation 11: how far embeddings moved since the window before."""
    return torch.linalg.vector_norm(embedding - earlier_embedding, dim=1).sum() / max(len(embedding), 1)


def dynamics_loss(risk: Tensor, earlier_risk: Tensor) -> Tensor:
    """The second term of equation 11: how far risks fell."""
    return (earlier_risk - risk).relu().sum() / max(len(risk), 1)


def penalty(parameters: Iterable[Tensor]) -> Tensor:
    """Equation 7, with every lambda at 1 as in the paper."""
    return torch.cat([parameter.flatten() for parameter in parameters]).square().sum()
