"""Varied copies of a batch of uint8 frames. None crops, since what matters may be at the frame's edge."""

import torch
from torch.nn import functional

SMALLEST_ZOOM = 0.8
EXPOSURE = 0.25  # the most that brightness and contrast change; hue never does, since colour may be the class


def shifted(batch: torch.Tensor, flip: bool) -> torch.Tensor:
    """Each frame moved by a few whole pixels, and perhaps mirrored. Its edge pixels fill the gap."""
    count, height, width, _ = batch.shape

    def moved(side: int) -> torch.Tensor:
        most = max(1, side // 16)
        return (torch.arange(side) + torch.randint(-most, most + 1, (count, 1))).clamp(0, side - 1)

    rows, columns = moved(height), moved(width)
    if flip:
        columns = torch.where(torch.rand(count, 1) < 0.5, columns.flip(1), columns)
    return batch[torch.arange(count)[:, None, None], rows[:, :, None], columns[:, None, :]]


def zoomed(batch: torch.Tensor, flip: bool) -> torch.Tensor:
    """Each frame a little smaller, somewhere within its own bounds, in other light, and perhaps mirrored."""
    count, height, width, _ = batch.shape
    pixels = batch.permute(0, 3, 1, 2).float()
    reach = 1 / torch.empty(count, 2).uniform_(SMALLEST_ZOOM, 1.05).clamp(max=1)
    offset = (reach - 1) * torch.empty(count, 2).uniform_(-1, 1)
    if flip:
        reach[:, 0] *= torch.randint(2, (count,)) * 2 - 1
    warp = torch.cat([reach.diag_embed(), offset[:, :, None]], 2).to(batch.device)
    grid = functional.affine_grid(warp, [count, 1, height, width], align_corners=False)
    pixels = functional.grid_sample(pixels, grid, padding_mode="reflection", align_corners=False)
    brightness, contrast = torch.empty(2, count, 1, 1, 1).uniform_(1 - EXPOSURE, 1 + EXPOSURE).to(batch.device)
    level = pixels.mean((1, 2, 3), keepdim=True) * brightness * (1 - contrast)
    return pixels.mul_(brightness * contrast).add_(level).clamp_(0, 255).byte().permute(0, 2, 3, 1).contiguous()
