"""Found trees, as one value that travels from the engine to the output."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from geocount.arrays import Array


@dataclass(frozen=True)
class Detections:
    """One entry for each tree. Lengths are in the pixels of the image that the holder names.

    Attributes
    ----------
    xy
        (n, 2) centres.
    score
        From 0 to 1.
    crown
        The crown's diameter, or NaN where the model does not measure it.
    class_chances
        (n, classes), in the order of the model's card. It has no columns for a model without classes.
    """

    xy: Array
    score: Array
    crown: Array
    class_chances: Array

    @classmethod
    def of(cls, xy: Array, score: Array, crown: Array | None = None, class_chances: Array | None = None) -> Detections:
        return cls(
            np.asarray(xy, float).reshape(-1, 2),
            np.asarray(score, float),
            np.full(len(score), np.nan) if crown is None else np.asarray(crown, float),
            np.empty((len(score), 0)) if class_chances is None else np.asarray(class_chances, float),
        )

    @classmethod
    def none(cls) -> Detections:
        return cls.of(np.empty((0, 2)), np.empty(0))

    @classmethod
    def concatenate(cls, parts: Sequence[Detections]) -> Detections:
        filled = [part for part in parts if len(part)]
        if not filled:
            return cls.none()
        return cls(**{name: np.concatenate([vars(part)[name] for part in filled]) for name in vars(filled[0])})

    def __len__(self) -> int:
        return len(self.score)

    def __getitem__(self, which: Array | slice) -> Detections:
        return Detections(**{name: values[which] for name, values in vars(self).items()})

    @property
    def class_index(self) -> Array:
        """Each tree's likeliest class, or -1 for a model without classes."""
        if not self.class_chances.shape[1]:
            return np.full(len(self), -1)
        likeliest: Array = self.class_chances.argmax(axis=1)
        return likeliest

    def above(self, threshold: float | Array) -> Detections:
        return self[self.score >= threshold]

    def shifted(self, offset: Sequence[float]) -> Detections:
        return replace(self, xy=self.xy + offset)

    def scaled(self, across: float, down: float) -> Detections:
        return replace(self, xy=self.xy * (across, down), crown=self.crown * np.sqrt(across * down))

    def in_reading_order(self) -> Detections:
        return self[np.lexsort((self.xy[:, 0], self.xy[:, 1]))]
