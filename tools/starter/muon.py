"""The Muon optimiser (orthogonalised momentum), in a form that a CUDA graph can replay with a changing rate."""

import torch
from torch import Tensor

MOMENTUM, WEIGHT_DECAY = 0.93, 0.03
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)


class Muon:
    def __init__(self, weights: list[Tensor], rate: Tensor) -> None:
        self.weights, self.rate = weights, rate
        shapes = [weight.flatten(1).shape for weight in weights]
        # Padding with zeros changes no result, and lets one batched product serve every layer.
        self.gradients = rate.new_zeros(len(weights), *(max(sizes) for sizes in zip(*shapes, strict=True)))
        self.momentum = torch.zeros_like(self.gradients)

    @torch.no_grad()
    def step(self) -> None:
        for weight, padded in zip(self.weights, self.gradients, strict=True):
            assert weight.grad is not None
            corner(padded, weight).copy_(weight.grad)
        self.momentum.lerp_(self.gradients, 1 - MOMENTUM)
        x = self.gradients.lerp(self.momentum, MOMENTUM)
        x = (x / (x.norm(dim=(1, 2), keepdim=True) + 1e-7)).bfloat16()
        linear, cubic, quintic = NEWTON_SCHULZ
        for _ in range(5):
            gram = x @ x.mT
            x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
        kept = 1 - self.rate * WEIGHT_DECAY
        for weight, update in zip(self.weights, x.float() * self.rate, strict=True):
            weight.mul_(kept).sub_(corner(update, weight))


def corner(padded: Tensor, weight: Tensor) -> Tensor:
    return padded[: len(weight), : weight[0].numel()].view(weight.shape)
