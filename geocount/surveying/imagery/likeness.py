"""Whether the imagery shows a tree at a place, learnt from the survey's own trees and the ground between them."""

from dataclasses import dataclass

import numpy as np
lazy from sklearn.ensemble import ExtraTreesClassifier

from geocount.arrays import Array
from geocount.surveying.imagery.rays import HEADINGS, RAYS, RINGS, Rays
from geocount.surveying.point_set import PointSet, pick

# Likeness at which the imagery shows no tree, and at which it shows one.
NO_TREE, TREE = 0.4, 0.55
# In spacings: the features of a place reach just past the edge of a full crown.
FEATURE_REACH = 0.55
_RING_GROUPS = 6
# For each group of rings: six measures, those against the place's own mean, and the two axes of the light's slope.
FEATURE_COUNT = _RING_GROUPS * (6 + 6 + 2)
# A place is judged only if this share of its surroundings is on the imagery.
_LEAST_SHOWN = 0.75
# More examples than the second teach no more.
_FEWEST_EXAMPLES, _EXAMPLES = 20, 1500
# In spacings: a tree that has no point may stand this far from its planting site, so examples are off centre too.
_OFF_CENTRE = 0.25
# In spacings from a tree: where ground is looked for.
_GROUND_AT = (0.35, 0.9)
# Some of the ground holds a tree that was missed. Large leaves keep the forest from learning those by heart.
_FOREST = {"n_estimators": 60, "min_samples_leaf": 6, "max_features": 0.25, "class_weight": "balanced"}


@dataclass(frozen=True)
class Examples:
    trees: Array
    ground: Array

    @property
    def places(self) -> Array:
        return np.concatenate([self.trees, self.ground])


def choose_examples(trees: PointSet) -> Examples:
    """Some trees, and for each the place nearby that is furthest from any."""
    rng = np.random.default_rng(0)
    some = rng.permutation(trees.places)[:_EXAMPLES]
    tries = some[:, None] + trees.mean_spacing_m * rng.uniform(*_GROUND_AT, (len(some), 1)) * HEADINGS
    between = pick(tries, trees.distance_to(tries).argmax(axis=1))
    error = np.sqrt(rng.random(len(some))) * np.exp(2j * np.pi * rng.random(len(some)))
    return Examples(some + _OFF_CENTRE * trees.mean_spacing_m * error, between)


def features_of(rays: Rays) -> Array:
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
    features = np.hstack([*rings, *contrasts, slope.real, slope.imag])
    features[rays.valid.mean(axis=(1, 2)) < _LEAST_SHOWN] = np.nan
    return features


def tree_likeness(examples: Examples, features: Array) -> Array:
    """From 0 to 1, or NaN where unknown. `features` holds the examples' features, and then those to judge."""
    count = len(examples.places)
    seen = np.isfinite(features.sum(axis=1))
    is_tree = (np.arange(count) < len(examples.trees))[seen[:count]]
    likeness = np.full(len(features) - count, np.nan)
    if seen[count:].any() and min(is_tree.sum(), (~is_tree).sum()) >= _FEWEST_EXAMPLES:
        forest = ExtraTreesClassifier(**_FOREST, random_state=0)
        forest.fit(features[:count][seen[:count]], is_tree)
        likeness[seen[count:]] = forest.predict_proba(features[count:][seen[count:]])[:, 1]
    return likeness
