"""Whether the imagery shows a tree at a place, learnt from the survey's own trees and the ground between them."""

from dataclasses import dataclass

import numpy as np
lazy from sklearn.ensemble import ExtraTreesClassifier

from geocount.arrays import Array
from geocount.surveying.imagery.rays import HEADINGS, RAYS, RINGS, Rays
from geocount.surveying.point_set import PointSet, pick

_RING_GROUPS = 6
LOOK_SIZE = _RING_GROUPS * 14
_EXAMPLES = 1500
_FEWEST_EXAMPLES = 20


@dataclass(frozen=True)
class Examples:
    trees: Array
    ground: Array

    @property
    def places(self) -> Array:
        return np.concatenate([self.trees, self.ground])


def choose_examples(trees: PointSet, open_sites: Array) -> Examples:
    """Some trees; and as ground, places that are far from any, with some of the sites that have none."""
    rng = np.random.default_rng(0)
    some = rng.permutation(trees.places)[:_EXAMPLES]
    tries = some[:, None] + trees.mean_spacing_m * rng.uniform(0.35, 0.9, (len(some), 1)) * HEADINGS
    between = pick(tries, trees.nearest(tries)[0].argmax(axis=1))
    return Examples(some, np.concatenate([between, rng.permutation(open_sites)[: _EXAMPLES // 3]]))


def looks_of(rays: Rays) -> Array:
    """Ring by ring: colour, texture, and how the light falls, each also against the place's own mean."""
    measures = rays.measures()
    light = measures[0] = np.log(measures[0])
    measures += [np.abs(light - np.roll(light, 1, axis=1)), np.abs(np.diff(light, axis=2, prepend=light[..., :1]))]

    def by_ring(values: Array) -> Array:
        rings: Array = values.reshape(len(values), RAYS, _RING_GROUPS, RINGS // _RING_GROUPS).mean(axis=(1, 3))
        return rings

    rings = [by_ring(values) for values in measures]
    contrasts = [values - values.mean(axis=1, keepdims=True) for values in rings]
    slope = by_ring(light * HEADINGS[:, None])
    looks = np.hstack([*rings, *contrasts, slope.real, slope.imag])
    looks[rays.valid.mean(axis=(1, 2)) < 0.75] = np.nan
    return looks


def tree_likeness(examples: Examples, looks: Array) -> Array:
    """From 0 to 1, or NaN where unknown. `looks` holds the examples' looks, and then those to judge."""
    count = len(examples.places)
    seen = np.isfinite(looks.sum(axis=1))
    is_tree = (np.arange(count) < len(examples.trees))[seen[:count]]
    likeness = np.full(len(looks) - count, np.nan)
    if seen[count:].any() and min(is_tree.sum(), (~is_tree).sum()) >= _FEWEST_EXAMPLES:
        # Some of the open sites hold a tree that was missed. Large leaves keep the forest from learning those by heart.
        forest = ExtraTreesClassifier(
            60, min_samples_leaf=6, max_features=0.25, class_weight="balanced", random_state=0
        )
        forest.fit(looks[:count][seen[:count]], is_tree)
        likeness[seen[count:]] = forest.predict_proba(looks[count:][seen[count:]])[:, 1]
    return likeness
