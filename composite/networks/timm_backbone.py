"""Any timm model as a frozen trunk, with an optional fine-tuned tail."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from composite.errors import OutOfMemoryError, SettingsError
from composite.networks.tail import (
    LAST_PATCH_WEIGHT,
    FrozenActivations,
    StageTail,
    Tail,
    TokenTail,
    create_patch_weights,
    extract_tokens,
)
from composite.networks.weight_loading import load_timm_weights
from composite.networks.weight_source import get_registered_config, read_weights_config
from composite.runtime.device import Hardware
from composite.settings.schema import TIMM_PREFIX

_EARLY_PATCH_WEIGHT = 1.8  # relative to the class token


class TimmBackbone(nn.Module):
    """Maps (n, 3, s, s) inputs to (n, `width`) features. The first `pooled_width` are timm's.

    A vision transformer appends its center-weighted patch means at two depths. They carry the
    color and texture that separate fine-grained classes, which the class token discards.
    The features of `tail`, if there is one, follow these `width`.
    """

    def __init__(self, name: str, image_size: int) -> None:
        from timm.models import VisionTransformer  # slow to import

        super().__init__()
        self.name, self.image_size = name.removeprefix(TIMM_PREFIX), image_size
        # Never on the device "meta", because some models have non-persistent buffers.
        with torch.device("cpu"), self._explain_size_errors():
            self.network = self._create_network(self.name)
            self.channel_statistics = nn.Buffer(torch.ones(2, 3, 1, 1))
        self.has_patches = type(self.network) is VisionTransformer
        self.pooled_width = getattr(self.network, "head_hidden_size", self.network.num_features)
        self.width = self.pooled_width + 2 * self.network.num_features * self.has_patches
        self.tail: Tail | None = None
        self._exposes_tokens = False

    def load_weights(self, source: str) -> None:
        """Load from `source`: a file, a timm directory, hf-hub:NAME, or "" to download by name."""
        with self._explain_size_errors(), torch.no_grad():
            self(torch.zeros(1, 3, self.image_size, self.image_size))
        preprocessing = read_weights_config(source, self.name)[1]
        config = load_timm_weights(self.network, self._create_network, self.name, source)
        config |= preprocessing
        self.channel_statistics[:, :, 0, 0] = torch.tensor([config["mean"], config["std"]])
        if self.has_patches:
            self.network.bfloat16()  # rounds the weights, so that they are equal on every machine
        self.network.float()

    def create_tail(self, block_count: int) -> Tail:
        """Copy the last `block_count` blocks of a transformer, at most half; or the last stage."""
        if not hasattr(self.network, "num_prefix_tokens"):
            return StageTail(self.network)
        tail = TokenTail(self.network, min(block_count, max(len(self.network.blocks) // 2, 1)))
        tail.allows_patch_dropout = self.has_patches
        return tail

    def probe_tail(self, block_count: int) -> torch.Size | None:
        """Return the shape of a tail's input, or None unless it reproduces the network's blocks."""
        parameter, shape = next(self.network.parameters()), (1, 3, self.image_size, self.image_size)
        images = torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(parameter)
        try:  # timm's architectures share no interface for their blocks
            tail = self.create_tail(block_count)
            final, inputs, outputs = tail.run_frozen(self.network, images)
            features = tail(inputs)
            torch.testing.assert_close(features, tail.pool_outputs(outputs), atol=0.01, rtol=0)
            torch.testing.assert_close(self.network.forward_head(final), self.network(images))
        except AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError:
            return None
        return inputs.shape[1:] if features.shape[1] == tail.width else None

    def copy_with_tail(self, tail: Tail | None, *, exposes_tokens: bool = False) -> Self:
        """Return a backbone that shares this one's pretrained network, and has `tail`.

        With `exposes_tokens`, it does not run `tail`. It outputs the features that the pretrained
        blocks give in its place, and then their flattened input.
        """
        backbone = deepcopy(self, {id(self.network): self.network, id(self.tail): self.tail})
        backbone.tail, backbone._exposes_tokens = tail, exposes_tokens
        return backbone

    def configure_precision(self, hardware: Hardware) -> None:
        """Use bfloat16 weights, and unfused attention on a CPU: a transformer is a third faster."""
        if self.has_patches and hardware.dtype == torch.bfloat16:
            for network in self.children():
                network.bfloat16()
            for layer in list[Any](self.modules()):
                if hardware.device.type == "cpu" and hasattr(layer, "fused_attn"):
                    layer.fused_attn = False

    def forward(self, inputs: Tensor) -> Tensor:
        mean, std = self.channel_statistics
        inputs = (inputs / 4 + 0.5 - mean) / std
        if self.has_patches:
            parts, frozen = self._run_transformer(inputs)
        elif self.tail:
            frozen = self.tail.run_frozen(self.network, inputs)
            parts = [F.normalize(self.network.forward_head(frozen.final).float())]
        else:
            parts = [F.normalize(self.network(inputs).float())]
        if self.tail and self._exposes_tokens:
            parts += [self.tail.pool_outputs(frozen.outputs), frozen.inputs.flatten(1)]
        elif self.tail:
            parts.append(self.tail(frozen.inputs))
        return torch.cat([part.float() for part in parts], dim=1).half()

    def _run_transformer(self, inputs: Tensor) -> tuple[list[Tensor], FrozenActivations]:
        network, depth = self.network, len(self.network.blocks)
        early_depth, tail_depth = (
            max(depth // 4, 1),
            depth - len(self.tail.blocks if self.tail else ()),
        )
        final, tokens = extract_tokens(network, inputs, (early_depth, tail_depth, depth))
        parts = [F.normalize(network.forward_head(final, pre_logits=True).float())]
        weights = create_patch_weights(network.patch_embed.grid_size[0], inputs.device)
        layers = {_EARLY_PATCH_WEIGHT: network.norm(tokens[early_depth]), LAST_PATCH_WEIGHT: final}
        for scale, layer in layers.items():
            patches = layer[:, network.num_prefix_tokens :]
            parts.append(scale * F.normalize((weights * patches).sum(1)))
        return parts, FrozenActivations(final, tokens[tail_depth], tokens[depth])

    @contextmanager
    def _explain_size_errors(self) -> Iterator[None]:
        try:
            yield
        except (AssertionError, RuntimeError, ValueError, ZeroDivisionError) as error:
            size = get_registered_config(self.name).get("input_size", [self.image_size])[-1]
            if size == self.image_size or OutOfMemoryError.is_cause_of(error):
                raise
            raise SettingsError(
                f"Invalid setting image_size = {self.image_size} for {self.name}: "
                f"{str(error).rstrip('.')}. A valid value is {size}."
            ) from error

    def _create_network(self, name: str, **options: Any) -> Any:
        import timm

        if get_registered_config(self.name).get("fixed_input_size"):
            options["img_size"] = self.image_size
        return timm.create_model(name, num_classes=0, **options).eval()
