"""The starter's network: convolutions turn a pair of pictures into features, and a head reads a second of those."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from tools.starter.targets import COUNT, MEASURE_COUNT

FEATURES = 192
HISTORY = 5  # earlier feature rows that the head reads, 200 ms apart
VOTED = 4  # the first targets, speed and turn rates, are also asked of every cell of the picture
PIXEL_MIDDLE, PIXEL_SPREAD = 128, 64


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int = 1, size: int = 3) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
        self.norm = nn.BatchNorm2d(outputs, momentum=0.02)
        self.residual = inputs == outputs

    def forward(self, x: Tensor) -> Tensor:
        y = self.norm(self.convolution(x))
        return functional.relu(x + y if self.residual else y)


def perceptron(*widths: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ELU()]
    return nn.Sequential(*layers[:-1])


class Network(nn.Module):
    """Predicts each target less `centre`, in units of `scale`: means and logits first, then log spreads."""

    centre: Tensor
    scale: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.early = nn.Sequential(Block(12, 32, 2), Block(32, 64, 2), Block(64, 64), Block(64, 96, 2))
        # The same motion means another speed in another part of the picture, so cells need to know where they are.
        self.whereabouts = nn.Parameter(torch.zeros(1, 96, 16, 32))
        self.middle = nn.Sequential(Block(96, 96), Block(96, 96))
        self.late = nn.Sequential(
            *(Block(96, 128, 2), Block(128, 128), Block(128, 128)),
            *(Block(128, 160, 2), Block(160, 160), Block(160, 160), Block(160, 32, size=1)),
        )
        self.summary = perceptron(1024, 384, FEATURES)
        self.memory = perceptron((HISTORY + 1) * FEATURES, 352, 352, FEATURES)
        self.readout = nn.Linear(FEATURES, COUNT + MEASURE_COUNT)
        self.votes = nn.Conv2d(96, 2 * VOTED, 1)  # for training only: a dense signal teaches motion sooner
        self.register_buffer("centre", torch.zeros(COUNT))
        self.register_buffer("scale", torch.ones(COUNT))

    def encode(self, pairs: Tensor) -> tuple[Tensor, Tensor]:
        """Features and each cell's votes, from packed picture pairs with values from 0 to 255."""
        x = ((pairs - PIXEL_MIDDLE) / PIXEL_SPREAD).contiguous(memory_format=torch.channels_last)
        with torch.autocast(x.device.type, torch.bfloat16, enabled=self.training):
            x = self.early(x)
            cells = self.middle(x + self.whereabouts.to(x.dtype))
            x, votes = self.late(cells), self.votes(cells)
        return self.summary(x.float().flatten(1)), votes.float()

    def decode(self, features: Tensor, history: Tensor) -> Tensor:
        """`history` holds the earlier features in a row, oldest first, with zeros where there are none."""
        predictions: Tensor = self.readout(features + self.memory(torch.cat([history, features], -1)))
        return predictions
