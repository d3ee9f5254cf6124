"""A model seen as one vector of weights."""

import copy
from collections.abc import Sequence

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional

from wayside.federation.models.builtin import spread
from wayside.federation.samples import FleetData, Samples
from wayside.federation.training import layers
from wayside.torch_state import full_precision

_FRONT_BATCH, _FRONT_VALUES = 32, 2**16
_PREDICT_BATCH = 256


class Network:
    """A model, split into a fixed `front` that runs once per record and a `body` that learns.

    The vector holds the trainable parameters, then the `moving` float buffers. Nothing else is
    ever sent: the other buffers and frozen parameters keep their first values. Vehicles train
    copies of the body, so a prediction or a saved model depends on the vector alone.
    """

    def __init__(
        self, model: nn.Module, data: FleetData, moving: Sequence[str] = (), device: str = "cpu"
    ) -> None:
        self.device = torch.device(device)
        self.model = copy.deepcopy(model).to(self.device).eval()
        self.front: nn.Module = nn.Identity()
        self.body = self.model
        if isinstance(self.model, nn.Sequential) and layers.is_sequence(self.model):
            learns = next(i for i, layer in enumerate(self.model) if not layers.is_fixed(layer))
            self.front, self.body = self.model[:learns], self.model[learns:]
        self.trained = [name for name, each in self.body.named_parameters() if each.requires_grad]
        self.names = [*self.trained, *moving]
        self._shapes = [each.shape for each in self.tensors(self.body)]
        self._sizes = [shape.numel() for shape in self._shapes]
        self.size = sum(self._sizes)
        self.parameters = sum(self._sizes[: len(self.trained)])
        self._target_scale = None if data.classes else spread(data.public.y).to(self.device)

    def tensors(self, body: nn.Module) -> list[Tensor]:
        """The tensors of `body`, or of a copy of it, that make up the vector."""
        state = dict(body.named_parameters()) | dict(body.named_buffers())
        return [state[name] for name in self.names]

    def first_weights(self) -> Tensor:
        return self.join(self.tensors(self.body))

    def join(self, tensors: Sequence[Tensor], leading: int = 0) -> Tensor:
        """One vector from its parts, or one for each index of the first `leading` dimensions."""
        return torch.cat([each.detach().reshape(*each.shape[:leading], -1) for each in tensors], -1)

    def split(self, weights: Tensor) -> dict[str, Tensor]:
        """Views of a vector, or of rows of vectors, by name."""
        parts = torch.split(weights.to(self.device), self._sizes, dim=-1)
        return {
            name: part.view((*weights.shape[:-1], *shape))
            for name, part, shape in zip(self.names, parts, self._shapes, strict=True)
        }

    @torch.no_grad()
    def load(self, tensors: Sequence[Tensor], weights: Tensor) -> None:
        for tensor, value in zip(tensors, self.split(weights).values(), strict=True):
            tensor.copy_(value)

    @torch.no_grad()
    @full_precision()
    def prepare(self, samples: Samples) -> Samples:
        """`samples` on the device, as the body takes them."""
        x = samples.x.to(self.device)
        if isinstance(self.front, nn.Sequential) and len(self.front):
            first = self.front(x.new_zeros((1, *x.shape[1:])))
            features = first.new_empty((len(x), *first.shape[1:]))
            batch = max(_FRONT_BATCH, _FRONT_VALUES // first.numel())
            for start in range(0, len(x), batch):
                rows = slice(start, start + batch)
                features[rows] = self.front(x[rows])
            x = features
        return Samples(x, samples.y.to(self.device))

    def losses(self, output: Tensor, y: Tensor) -> Tensor:
        """Each record's cross-entropy, or its absolute error over the public targets' spread."""
        if self._target_scale is None:
            return functional.cross_entropy(output.reshape(len(y), -1), y, reduction="none")
        return ((output.reshape(y.shape) - y).abs() / self._target_scale).mean(-1)

    @torch.no_grad()
    def predict(self, weights: Tensor, x: Tensor) -> Tensor:
        state = self.split(weights)
        return torch.cat(
            [
                functional_call(self.body, state, batch).reshape(len(batch), -1)
                for batch in torch.split(x, _PREDICT_BATCH)
            ]
        )

    def loss(self, weights: Tensor, samples: Samples) -> float:
        return float(self.losses(self.predict(weights, samples.x), samples.y).mean())

    def measure(self, weights: Tensor, samples: Samples) -> float:
        """The accuracy of a classifier, or else the mean absolute error."""
        output = self.predict(weights, samples.x)
        if self._target_scale is None:
            return float((output.argmax(1) == samples.y).sum()) / len(samples)
        return float((output - samples.y).abs().mean())

    def with_weights(self, weights: Tensor) -> nn.Module:
        """A copy of the whole model, on the CPU, that holds `weights`."""
        model = copy.deepcopy(self.model)
        self.load(self.tensors(model), weights)
        return model.cpu()

    def serialize(self, weights: Tensor) -> bytes:
        """The whole model's state dict as safetensors. The same weights give the same bytes."""
        state = self.with_weights(weights).state_dict()
        return safetensors.torch.save(
            {name: each.contiguous().clone() for name, each in state.items()}
        )
