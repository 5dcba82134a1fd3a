"""The registry of backbones that are built from stages."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, starmap

from torch import nn

from composite.errors import DataError
from composite.networks.layers import (
    GlobalAveragePool,
    ImageNetNormalization,
    PatchWhitening,
    Residual,
)
from composite.networks.winograd import WinogradConv2d


@dataclass(frozen=True)
class Backbone:
    """`stages` map (n, 3, h, w) to (n, `width`). The trunk can end after any of them.

    `load_pretrained` loads their weights in place. Only base training calls it.
    """

    stages: list[nn.Module]
    width: int
    load_pretrained: Callable[[], object] = lambda: None


def build_poolnet(widths: tuple[int, int, int], top_width: int) -> Backbone:
    """Build two stages on whitened patches. It converges faster than `convnet`, but lower."""
    stem = nn.Sequential(PatchWhitening(), _build_conv_unit(PatchWhitening.width, widths[0], 1))
    stages = starmap(_build_pooled_stage, pairwise(widths))
    return Backbone([stem, *stages, _build_top(widths[-1], top_width)], top_width)


def build_finenet(widths: tuple[int, ...], top_width: int, stride: int = 1) -> Backbone:
    """Build a shallow residual network whose first stage runs at 1 / `stride` of the image size.

    Each later stage halves the side. The last feature map is large, and its features are local,
    so they transfer to new classes better than those of `convnet`.
    """
    first = nn.Sequential(_build_conv_unit(widths[0], widths[1]), _build_residual(widths[1]))
    stages = [_build_conv_unit(3, widths[0], 2 * stride + 1, stride), first]
    stages += starmap(_build_pooled_stage, pairwise(widths[1:]))
    return Backbone([*stages, _build_top(widths[-1], top_width)], top_width)


def build_convnet(
    widths: tuple[int, ...], top_width: int, stride: int = 1, depths: tuple[int, ...] = (1, 1, 1)
) -> Backbone:
    """Build a shallow residual network, with a stem of `stride` and `depths` blocks per stage.

    It downsamples early, because large feature maps make a CPU memory-bound.
    """

    def build_stage(in_width: int, width: int, depth: int) -> nn.Module:
        residuals = (_build_residual(width) for _ in range(depth))
        return nn.Sequential(_build_conv_unit(in_width, width, stride=2), *residuals)

    top = _build_top(widths[-1], top_width)
    stem = _build_conv_unit(3, widths[0], 2 * stride + 1, stride)
    stages = map(build_stage, widths, widths[1:], depths, strict=False)
    return Backbone([stem, *stages, top], top_width)


def build_resnet20() -> Backbone:
    """Build He et al.'s CIFAR network, with 1 x 1 convolutions on the downsampling shortcuts."""

    def build_block(in_width: int, width: int) -> nn.Module:
        stride = width // in_width
        shortcut = nn.Sequential(*_build_conv_norm(in_width, width, 1, 2)) if stride > 1 else None
        layers = [*_build_conv_unit(in_width, width, 3, stride), *_build_conv_norm(width, width)]
        return nn.Sequential(Residual(*layers, shortcut=shortcut), nn.ReLU(inplace=True))

    stem, widths = _build_conv_unit(3, 16), [16] * 4 + [32] * 3 + [64] * 3
    *blocks, last_block = starmap(build_block, pairwise(widths))
    return Backbone([stem, *blocks, nn.Sequential(last_block, GlobalAveragePool())], 64)


def build_resnet18(*, small_images: bool = False, weights: str | None = None) -> Backbone:
    """Build He et al.'s ImageNet network, with the pretrained `weights` that timm names so.

    With `small_images`, the stem does not downsample.
    """
    import timm  # slow to import

    def convert_block(block: nn.Module) -> nn.Module:
        conv1, bn1, conv2, bn2 = map(block.get_submodule, ("conv1", "bn1", "conv2", "bn2"))
        shortcut = dict(block.named_children()).get("downsample")
        residual = Residual(conv1, bn1, nn.ReLU(inplace=True), conv2, bn2, shortcut=shortcut)
        return nn.Sequential(residual, nn.ReLU(inplace=True))

    def load_pretrained() -> None:
        try:
            pretrained = timm.create_model(str(weights), pretrained=True, num_classes=0)
        except Exception as error:  # the hub client raises its transport's own types
            raise DataError(f"Cannot download the weights timm/{weights}: {error}") from error
        network.load_state_dict(pretrained.state_dict())

    network = timm.create_model("resnet18", num_classes=0)
    stem = list(map(network.get_submodule, ("conv1", "bn1", "act1", "maxpool")))
    if small_images:
        stem = list(_build_conv_unit(3, 64))
    block_names = [f"layer{layer}.{block}" for layer in "1234" for block in "01"]
    *blocks, last_block = map(convert_block, map(network.get_submodule, block_names))
    stages = [*blocks, nn.Sequential(last_block, GlobalAveragePool())]
    if not weights:
        return Backbone([nn.Sequential(*stem), *stages], 512)
    return Backbone([nn.Sequential(ImageNetNormalization(), *stem), *stages], 512, load_pretrained)


def _build_pooled_stage(in_width: int, width: int) -> nn.Sequential:
    conv, norm = _build_conv_norm(in_width, width)
    return nn.Sequential(conv, nn.MaxPool2d(2), norm, nn.ReLU(inplace=True), _build_residual(width))


def _build_top(in_width: int, width: int) -> nn.Sequential:
    return nn.Sequential(_build_conv_unit(in_width, width, 1), GlobalAveragePool())


def _build_residual(width: int) -> Residual:
    return Residual(_build_conv_unit(width, width), _build_conv_unit(width, width))


def _build_conv_unit(in_width: int, width: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(*_build_conv_norm(in_width, width, kernel, stride), nn.ReLU(inplace=True))


def _build_conv_norm(
    in_width: int, width: int, kernel: int = 3, stride: int = 1
) -> list[nn.Module]:
    if (kernel, stride) == (3, 1):
        return [WinogradConv2d(in_width, width), nn.BatchNorm2d(width)]
    conv = nn.Conv2d(in_width, width, kernel, stride, padding=(kernel - 1) // 2, bias=False)
    return [conv, nn.BatchNorm2d(width)]


BACKBONES: dict[str, Callable[[], Backbone]] = {
    "convnet": partial(build_convnet, (32, 64, 128, 256), 1024),
    "convnet-84": partial(build_convnet, (32, 64, 128, 256), 1024, stride=2),
    "convnet-large": partial(build_convnet, (48, 96, 192, 384), 1536, depths=(1, 2, 1)),
    "convnet-tiny": partial(build_convnet, (32, 64), 128),
    "finenet": partial(build_finenet, (16, 32, 64, 160), 1024),
    "finenet-84": partial(build_finenet, (16, 32, 64, 160), 1024, stride=2),
    "finenet-large": partial(build_finenet, (48, 96, 192, 384), 2048),
    "poolnet": partial(build_poolnet, (32, 48, 128), 768),
    "resnet20": build_resnet20,
    "resnet18": build_resnet18,
    "resnet18-cifar": partial(build_resnet18, small_images=True),
    "resnet18-pretrained": partial(build_resnet18, weights="resnet18.tv_in1k"),
}
