"""Named tensors that are saved with a network, whatever their names and shapes."""

from typing import Any

import torch
from torch import Tensor, nn

from composite.errors import SettingsError


class TensorStore(nn.Module):
    """Holds what an objective or a classifier learns besides the network, such as extra proxies.

    Loading takes the names and shapes from the state dict, so it needs none of that part's code.
    """

    def __setitem__(self, name: str, tensor: Tensor) -> None:
        self.register_buffer(name, tensor.detach().clone())

    def __contains__(self, name: str) -> bool:
        return name in self._buffers

    def __getitem__(self, name: str) -> Tensor:
        if name not in self:
            raise SettingsError(
                f"This model has no tensor {name!r}. Train it with the method that stores one, or "
                "choose another classifier."
            )
        return self.get_buffer(name)

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        for key, tensor in state_dict.items():
            if key.startswith(prefix) and (name := key.removeprefix(prefix)) not in self:
                self.register_buffer(name, torch.empty_like(tensor))
        super()._load_from_state_dict(state_dict, prefix, *rest)
