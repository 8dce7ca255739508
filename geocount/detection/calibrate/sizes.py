"""How large the found trees are, and how much of the ground they account for."""

from typing import NamedTuple

import numpy as np

from geocount.arrays import Array
from geocount.points.detections import Detections
lazy from geocount.points.matching import index

# A point is measured from this score.
_LIKELY = 0.4
# A tree that stands alone is no larger for it, past this many crowns from the next.
_FURTHEST_CROWNS = 2
# Far too coarse, any texture passes for a crowd of tiny trees, so those under this share of the best size count less.
_CLEAR_SHARE = 0.75
_TYPICAL_QUANTILE = 0.25


class Sizes(NamedTuple):
    """The likely trees. A size is the geometric mean of the crown and the distance to the next tree."""

    xy: Array
    size: Array
    sureness: Array

    @classmethod
    def of(cls, trees: Detections) -> Sizes:
        likely = trees.above(_LIKELY)
        nearest = index(likely.xy).query(likely.xy, [2])[0][:, 0]
        size = np.sqrt(likely.crown * np.minimum(nearest, _FURTHEST_CROWNS * likely.crown))
        return cls(likely.xy, size, likely.score**4)

    def only(self, which: Array) -> Sizes:
        return Sizes(self.xy[which], self.size[which], self.sureness[which])

    def explained_area(self, best_size: float) -> Array:
        """The ground that each tree accounts for."""
        clearness = np.minimum(self.size / (_CLEAR_SHARE * best_size), 1)
        area: Array = self.sureness * (clearness * self.size) ** 2
        return area

    @property
    def typical(self) -> float:
        """Counting the sure trees most. It lies below the median, as small trees suffer more from a wrong scale."""
        order = self.size.argsort()
        weights = self.sureness[order]
        return float(np.interp(_TYPICAL_QUANTILE * weights.sum(), weights.cumsum() - weights / 2, self.size[order]))
