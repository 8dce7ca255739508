"""Encoders from segmentation-models-pytorch, cut at stride 16 unless asked for more."""

import logging
from typing import Any

import torch
from segmentation_models_pytorch.encoders import get_encoder
from timm.models import EfficientNetFeatures, MobileNetV3Features
from torch import Tensor, nn

from geocount.errors import InputError, reason

_EXAMPLES = "tu-resnet18.a1_in1k, tu-resnet50.a1_in1k or tu-mobilenetv3_large_100.ra_in1k"


def build_encoder(name: str, band_count: int, *, pretrained: bool, depth: int = 4) -> Any:
    """An encoder that returns the image and its features at strides 2, 4 and so on, `depth` of them."""
    # timm reads "hf-hub:..." and "local-dir:..." as places to load from; a model card must not do that.
    if ":" in name or "/" in name:
        raise InputError(f"'{name}' is not an encoder name; use one such as {_EXAMPLES}.")
    # smp downloads for anything but None, and timm's encoders carry their variant in the name.
    weights = (name.startswith("tu-") or "imagenet") if pretrained else None
    # timm would warn of the classifier that is left behind, on every download.
    logging.getLogger("timm.models._builder").setLevel(logging.ERROR)
    try:
        encoder = get_encoder(name, in_channels=band_count, depth=depth, weights=weights)
    except Exception as error:  # smp, timm and the hub client share no error class
        if not pretrained:
            raise InputError(f"There is no encoder '{name}'; use an smp name such as {_EXAMPLES}.") from error
        build_encoder(name, band_count, pretrained=False, depth=depth)
        raise InputError(
            f"The ImageNet weights of '{name}' could not be downloaded ({reason(error)}); "
            f"check the network, try another --encoder ({_EXAMPLES}), or pass --init scratch."
        ) from error
    # timm cuts a ResNet short, but keeps and runs a MobileNet's or EfficientNet's unused last stages.
    if isinstance(model := getattr(encoder, "model", None), EfficientNetFeatures | MobileNetV3Features):
        model.blocks = model.blocks[: max(model.feature_info.get("stage"))]
    for module in encoder.modules():
        if type(module) is nn.Conv2d and module.groups > 1 and (module.stride[0] > 1 or module.kernel_size[0] > 3):
            module.__class__ = _Depthwise
    return encoder


class _Depthwise(nn.Conv2d):
    """Learns in fp32 on a CPU, where the bf16 gradients of a strided or wide filter are up to 100 times slower."""

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and input.is_cpu):
            return super().forward(input)
        with torch.autocast("cpu", enabled=False):
            return super().forward(input.float()).to(input.dtype)


def without_global_gates(encoder: Any) -> Any:
    """Remove squeeze-and-excitation gates, in place. They pool over the whole input, and so tie it to its tile."""
    for parent in list(encoder.modules()):
        for name, child in parent.named_children():
            if type(child).__name__ in ("SqueezeExcite", "SEModule"):
                setattr(parent, name, nn.Identity())
    return encoder
