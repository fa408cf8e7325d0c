"""Small neural networks with one hidden layer, fitted by scikit-learn and kept as plain arrays."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

MEMBERS = 3  # of a committee; each is fitted without a third of the atlases, on which it can then be tried
IDENTITIES = 256  # labels that a network tells apart; further ones share
_LEAST_EPOCHS = 4
_BATCH = 256
_RATE = 3e-3


class Examples(NamedTuple):
    features: np.ndarray  # a row for each feature
    labels: np.ndarray
    answers: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence[Examples]) -> Examples:
        return cls(*(np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True)))

    def without(self, is_left_out: np.ndarray) -> Examples:
        """`is_left_out` has a value for each label."""
        return Examples(*(array[..., ~is_left_out[self.labels - 1]] for array in self))


class Committee(NamedTuple):
    """The first axis of each array runs over the members."""

    weights: np.ndarray  # (members, hidden, features)
    biases: np.ndarray  # (members, hidden, identities)
    output_weights: np.ndarray  # (members, hidden)
    output_biases: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence[Committee]) -> Committee:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def member(self, number: int) -> Committee:
        return Committee(*(array[number : number + 1] for array in self))

    def outputs(self, features: np.ndarray, labels: np.ndarray | int) -> np.ndarray:
        """By member and example. Those of a classifier are logits."""
        hidden = (self.weights.reshape(-1, len(features)) @ features).reshape(*self.weights.shape[:2], -1)
        hidden += self.biases[..., np.atleast_1d(labels) % self.biases.shape[-1]]
        np.maximum(hidden, 0, out=hidden)
        return (self.output_weights[:, None] @ hidden)[:, 0] + self.output_biases[:, None]


def fit_member(examples: Examples, hidden: int, identities: int, seed: int, steps: int, penalty: float) -> Committee:
    """A classifier if the answers are true or false. It is stopped early, as it would go on to learn its few scans."""
    from sklearn.exceptions import ConvergenceWarning  # scikit-learn is slow to import
    from sklearn.neural_network import MLPClassifier, MLPRegressor

    features, count = examples.features, len(examples.answers)
    mean, sd = features.mean(axis=1), features.std(axis=1) + np.float32(1e-3)
    inputs = np.zeros((count, len(features) + identities), np.float32)
    inputs[:, : len(features)] = (features.T - mean) / sd
    inputs[np.arange(count), len(features) + examples.labels % identities] = 1
    epochs = max(_LEAST_EPOCHS, math.ceil(steps / math.ceil(count / _BATCH)))
    is_classifier = examples.answers.dtype == bool
    scale = 1 if is_classifier else examples.answers.std() + np.float32(1e-3)
    answers = examples.answers if is_classifier else examples.answers / scale
    model = (MLPClassifier if is_classifier else MLPRegressor)(
        hidden_layer_sizes=(hidden,),
        alpha=penalty,
        batch_size=min(_BATCH, count),
        random_state=seed,
        n_iter_no_change=2 * epochs,
        warm_start=True,
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.set_params(learning_rate_init=_RATE, max_iter=epochs).fit(inputs, answers)
        model.set_params(learning_rate_init=_RATE / 6, max_iter=epochs // 4).fit(inputs, answers)
    weights, of_labels = model.coefs_[0][: len(features)].T / sd, model.coefs_[0][len(features) :].T
    biases = of_labels + (model.intercepts_[0] - weights @ mean)[:, None]
    arrays = weights, biases, model.coefs_[1][:, 0] * scale, model.intercepts_[1][0] * scale
    return Committee(*(np.array([array], np.float32) for array in arrays))
