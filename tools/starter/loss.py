"""From a batch of footage to the loss."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from tools.simulator.render import MODEL_VIEW
from tools.starter.network import HISTORY, PIXEL_MIDDLE, VOTED, Network
from tools.starter.targets import COLUMNS, COUNT, MEASURE_COUNT, TARGETS, loss_weights, per_column

LEAST_SCALE = 1e-6
VOTE_WEIGHT = 1.5
BLACK = 16  # in limited-range luma
MID_GREY = 90  # above black; the level that a change of gamma leaves alone


def pack(pictures: Tensor, mirror: Tensor) -> Tensor:
    """Pairs of I420 pictures as supercombo's twelve channels."""
    rows, columns = MODEL_VIEW.height // 2, MODEL_VIEW.width // 2
    luma = pictures[:, :, : 2 * rows].reshape(-1, 2, rows, 2, columns, 2)
    chroma = pictures[:, :, 2 * rows :].reshape(-1, 2, 2, rows, columns)
    luma = torch.where(mirror.view(-1, 1, 1, 1, 1, 1), luma.flip(4, 5), luma)
    chroma = torch.where(mirror.view(-1, 1, 1, 1, 1), chroma.flip(4), chroma)
    return torch.cat([luma.permute(0, 1, 5, 3, 2, 4).flatten(2, 3), chroma], 2).flatten(1, 2)


def recolour(pairs: Tensor) -> Tensor:
    """Each drive is shown several times, and must not be known by its colours or its lighting."""
    draws = torch.randn(8, len(pairs), 1, 1, 1, device=pairs.device)
    contrast, gamma, across, down, brightness, saturation, blue, red = draws
    rows, columns = (torch.linspace(-1, 1, size, device=pairs.device) for size in pairs.shape[2:])
    exposure = 0.2 * contrast - 0.05 + 0.1 * across * columns + 0.1 * down * rows[:, None]
    channel = torch.arange(12, device=pairs.device).view(1, 12, 1, 1) % 6
    toned = MID_GREY * ((pairs - BLACK).clamp(min=0) / MID_GREY) ** (0.15 * gamma).exp()
    luma = BLACK + toned * exposure.exp() + 4 * brightness
    chroma = (
        PIXEL_MIDDLE + (pairs - PIXEL_MIDDLE) * (0.25 * saturation).exp() + 2 * torch.where(channel == 4, blue, red)
    )
    return torch.where(channel < 4, luma, chroma).clamp(0, 255)


def laplace(error: Tensor, log_spread: Tensor) -> Tensor:
    """Negative log-likelihood, weighted by the root of the spread so that hard cases still count (beta-NLL)."""
    log_spread = log_spread.clamp(-6, 5)
    return (error.abs() * (-log_spread).exp() + log_spread) * (0.5 * log_spread.detach()).exp()


class Loss(nn.Module):
    weights: Tensor
    needs_lead: Tensor

    def __init__(self, network: Network, sample: Tensor) -> None:
        """Also sets the network's units, from a sample of labels."""
        super().__init__()
        self.network = network
        self.register_buffer("needs_lead", torch.tensor(per_column({n: t.needs_lead for n, t in TARGETS.items()})))
        known = torch.where(self.known(sample) > 0, sample[:, :COUNT], torch.nan)[:, :MEASURE_COUNT]
        centre = known.nanmedian(0).values
        network.centre[:MEASURE_COUNT] = centre
        network.scale[:MEASURE_COUNT] = (known - centre).abs().nanmean(0).clamp(min=LEAST_SCALE)
        self.register_buffer("weights", torch.tensor(loss_weights()).float() * (network.scale > 2 * LEAST_SCALE))

    def known(self, labels: Tensor) -> Tensor:
        return labels[:, COUNT:] * torch.where(self.needs_lead, labels[:, COLUMNS["lead_present"]], 1)

    def forward(self, pictures: Tensor, mirror: Tensor, labels: Tensor, connected: Tensor) -> tuple[Tensor, Tensor]:
        """The loss, and each target's mean absolute error."""
        rows, pairs = mirror.shape
        features, votes = self.network.encode(recolour(pack(pictures.flatten(0, 1), mirror).float()))
        padded = functional.pad(features.view(rows, pairs, -1) * connected[..., None], (0, 0, HISTORY, 0))
        history = torch.cat([padded[:, age : age + pairs] for age in range(HISTORY)], -1)
        predicted = self.network.decode(features, history.flatten(0, 1))

        labels = labels.flatten(0, 1)
        known, wanted = self.known(labels), (labels[:, :COUNT] - self.network.centre) / self.network.scale
        errors = (predicted[:, :COUNT] - wanted)[:, :MEASURE_COUNT]
        logits, happened = predicted[:, MEASURE_COUNT:COUNT], wanted[:, MEASURE_COUNT:]
        surprise = functional.binary_cross_entropy_with_logits(logits, happened, reduction="none")
        loss = (torch.cat([laplace(errors, predicted[:, COUNT:]), surprise], 1) * known * self.weights).sum(1).mean()
        loss = loss + VOTE_WEIGHT * laplace(votes[:, :VOTED] - wanted[:, :VOTED, None, None], votes[:, VOTED:]).mean()
        misses = torch.cat([errors.abs(), surprise], 1).detach() * self.network.scale
        return loss, (misses * known).sum(0) / known.sum(0).clamp(min=1)
