"""From crops to what a network learns from: with their tokens, and with what only the parent model knows."""

import copy
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from geocount.arrays import Array
from geocount.engines.devices import fast_dtype
from geocount.methods import Method
from geocount.methods.swift import CLASSES, CROWN
from geocount.methods.truth import Truth
from geocount.model.card import Card
from geocount.model.file import Model
from geocount.model.network import forward
from geocount.points.matching import index
from geocount.training.data.passes import Sample
from geocount.training.data.sampler import Crop, Draw, Sampler
from geocount.training.data.tokens import Encoder
from geocount.training.data.workers import MakeAll

# Asking the parent costs a third of learning, and one crop in this many is enough to keep its knowledge alive.
_CROPS_PER_REMINDER = 4
# Where the parent took two trees for one, its crown is too wide: in distances to the nearest label.
_WIDEST_CROWN = 1.5


def reminded(truth: Truth, outputs: Tensor, card: Card, *, of_classes: bool) -> Truth:
    """`truth`, with the crowns and classes that a parent's `outputs` give its trees, as points say nothing of them."""
    if not len(truth.points_px):
        return truth
    stride_px = truth.labelled.shape[1] / outputs.shape[2]
    last_cell = np.subtract(outputs.shape[:0:-1], 1)
    columns, rows = (truth.points_px / stride_px).clip(0, last_cell).astype(int).T
    at_trees = outputs.cpu()[:, rows, columns].T
    if card.measures_crowns:
        nearest_px = index(truth.points_px).query(truth.points_px, [2])[0][:, 0]
        crowns_px = card.spacing_px * at_trees[:, CROWN].exp().numpy()
        truth = truth._replace(crowns_px=np.minimum(crowns_px, _WIDEST_CROWN * nearest_px))
    if of_classes:
        chances = at_trees[:, CLASSES].softmax(dim=1).numpy()
        if truth.class_chances is not None:
            chances = np.where(truth.class_chances.any(axis=1, keepdims=True), truth.class_chances, chances)
        truth = truth._replace(class_chances=chances)
    return truth


@dataclass(frozen=True)
class Parent:
    """The network as it was before training. `card` is the new model's."""

    network: nn.Module
    card: Card
    device: torch.device
    knows_classes: bool

    @classmethod
    def of(cls, model: Model | None, network: nn.Module, card: Card, device: torch.device) -> Parent | None:
        """None if there is nothing to remember."""
        knows_classes = bool(model and card.classes and card.classes == model.card.classes)
        if not (card.measures_crowns or knows_classes):
            return None
        return cls(copy.deepcopy(network).to(device).eval(), card, device, knows_classes)

    def remind(self, crops: list[Crop], tokens: list[Array]) -> list[Truth]:
        def stacked(arrays: list[Array]) -> Tensor:
            return torch.from_numpy(np.stack(arrays)).to(self.device)

        pixels = stacked([crop.pixels for crop in crops])
        with torch.no_grad():
            outputs = forward(
                self.network, pixels, self.card, fast_dtype(self.device), stacked(tokens) if tokens else None
            )
        return [
            reminded(crop.truth, own, self.card, of_classes=self.knows_classes)
            for crop, own in zip(crops, outputs, strict=True)
        ]


def crop_with_targets(sampler: Sampler, method: Method, draw: Draw) -> tuple[Crop, Array]:
    crop = sampler.crop(draw)
    return crop, method.targets(crop.truth)


@dataclass(frozen=True)
class Batches:
    """Called with a step, gives that step's samples. `make_crops` applies `crop_with_targets` to draws."""

    sampler: Sampler
    method: Method
    make_crops: MakeAll[Draw, tuple[Crop, Array]]
    parent: Parent | None = None
    encoder: Encoder | None = None

    def __call__(self, step: int) -> list[Sample]:
        made = self.make_crops(self.sampler.draws(step))
        crops, targets = [crop for crop, _ in made], [planes for _, planes in made]
        tokens = self.encoder.recall([crop.pixels for crop in crops]) if self.encoder else []
        if self.parent:
            some = slice(None, None, _CROPS_PER_REMINDER)
            targets[some] = map(self.method.targets, self.parent.remind(crops[some], tokens[some]))
        samples = [
            Sample(crop.pixels, planes, crop.truth.points_px, crop.truth.labelled)
            for crop, planes in zip(crops, targets, strict=True)
        ]
        return [sample._replace(tokens=own) for sample, own in zip(samples, tokens, strict=True)] if tokens else samples
