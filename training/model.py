"""The cascade in PyTorch. docs/methods.md gives its equations."""

import numpy as np
import torch
from scipy.fft import dct
from torch import nn
from torch.nn import functional

from sparsenb.methods.learned.weights import at_half_size
from sparsenb.noise.channel import patch_covariance
from training import stage

GRID_SHIFTS = [(0, 0), (2, 2), (1, 3), (3, 1), (0, 2), (2, 0), (1, 1), (3, 3)]
_COSINES = dct(np.eye(8), norm="ortho", axis=0)
_DCT = torch.tensor(np.kron(_COSINES, _COSINES), dtype=torch.float32)
_TAPER = np.sin(np.pi * (np.arange(8) + 0.5) / 8) ** 2  # sums to one at stride 4
_WINDOW = torch.tensor(np.outer(_TAPER, _TAPER).ravel(), dtype=torch.float32)
_NOT_MEAN = (torch.arange(64) > 0).float()
_PER_EXAMPLE = 3  # the first fields of stage.Weights depend on each example's noise


def _numpy(tensor):
    return tensor.detach().contiguous().numpy()


class _Stage(torch.autograd.Function):
    """Padded (batch, planes, Y, X) images in; the change to the padded noise and the hidden values out."""

    @staticmethod
    def forward(context, noisy, noise, bend, carried, *weights):
        images, carried, grid = [_numpy(x) for x in (noisy, noise, bend)], _numpy(carried), carried.shape[1:4]
        context.grid, context.weights, context.runs = tuple(grid), [_numpy(values) for values in weights], []
        change, hidden = np.empty(noise.shape, np.float32), np.empty_like(carried)
        for n in range(len(noisy)):
            inputs = [stage.cut(image[n]).reshape(-1, 64) for image in images]
            inputs += [carried[n].reshape(-1, carried.shape[-1]), context.grid]
            step, kept, saved = stage.forward(*inputs, _Stage.select(context.weights, n))
            change[n], hidden[n] = stage.paste(step.reshape(*grid, 64)), kept.reshape(*grid, -1)
            context.runs.append((*inputs, kept, saved))
        context.bend_shape = bend.shape
        return torch.from_numpy(change), torch.from_numpy(hidden)

    @staticmethod
    def backward(context, d_change, d_hidden):
        d_change, d_hidden, grid = _numpy(d_change), _numpy(d_hidden), context.grid
        d_images = np.empty_like(d_change), np.empty(context.bend_shape, np.float32)
        d_carried, d_weights = np.empty_like(d_hidden), [np.zeros_like(values) for values in context.weights]
        for n, run in enumerate(context.runs):
            given = stage.cut(d_change[n]).reshape(-1, 64), d_hidden[n].reshape(-1, d_hidden.shape[-1])
            *d_patches, d = stage.backward(
                *given, *run, _Stage.select(context.weights, n), _Stage.select(d_weights, n)
            )
            d_carried[n] = d.reshape(*grid, -1)
            for d_image, patches in zip(d_images, d_patches, strict=True):
                d_image[n] = stage.paste(patches.reshape(-1, *grid[1:], 64))
        return None, *map(torch.from_numpy, (*d_images, d_carried, *d_weights))

    @staticmethod
    def select(weights, example):
        return stage.Weights(*(values[example] for values in weights[:_PER_EXAMPLE]), *weights[_PER_EXAMPLE:])


def _neighbour_weights(taps, planes):
    """(planes, planes): each plane's weights on the others, by distance, summing to one."""
    distance = (torch.arange(planes)[:, None] - torch.arange(planes)).abs()
    weights = torch.cat([torch.zeros(1), taps, torch.zeros(planes)])[distance]
    return weights / weights.sum(1, keepdim=True)


class Cascade(nn.Module):
    """`levels` gives each stage's pyramid level; `radii`, for stacks, how many planes it looks each way."""

    def __init__(self, levels, hidden, radii=None):
        super().__init__()
        self.levels, self.radii = levels, radii
        stages, features, heads = len(levels), 4 if radii else 2, 2 if radii else 1

        def same(*values):
            return torch.tensor(values).expand(stages, len(values))[..., None].repeat(1, 1, 64)

        def random(scale, *shape):
            return scale * torch.randn(stages, *shape)

        p = {
            "analysis": _DCT[1:].repeat(stages, 1, 1),
            "synthesis": _DCT.repeat(stages, 1, 1),
            "mix": random(0.07, 64 * features, hidden),
            "colour": random(0.007, 64, hidden),
            "bias": random(0.05, hidden) + 0.1,
            "carry": torch.full((stages, hidden), 0.3),
            "context": random(0.06, 9, hidden) + (torch.arange(9) == 4)[:, None],
            "context_bias": torch.zeros(stages, hidden),
            "heads": random(0.01, hidden, 64 * heads),
            "head_bias": torch.full((stages, 64 * heads), -0.6),
            "direct": same(*[1.0, 0.6, 0, -0.8][:features]),
            "blends": same(0.6, 1, 1),
            "blend": torch.full((stages, 64), 0.7),
        }
        if radii:
            p["mix"][:, 128:] *= 0.1
            p["taps"] = -0.3 * torch.arange(float(max(radii))).repeat(stages, 1)
            p["trust"] = torch.full((stages,), 0.7)
        self.p = nn.ParameterDict(p)

    def start_from(self, earlier, pull):
        """Take the weights of a model that is no larger. Further stages start as faint copies of its last."""
        own = self.state_dict()
        own["p.head_bias"][:, 64:] = pull
        for name, values in earlier.items():
            corner = tuple(map(slice, values.shape[1:]))
            own[name][(slice(len(values)), *corner)] = values
            own[name][(slice(len(values), None), *corner)] = values[-1] * (0.2 if name == "p.blends" else 1)

    def _stages(self):
        columns = {name: values.unbind() for name, values in self.p.items()}
        for index in range(len(self.levels)):
            p = {name: values[index] for name, values in columns.items()}
            p["analysis"] = torch.cat([_DCT[:1], p["analysis"] - p["analysis"].mean(1, keepdim=True)])
            p["synthesis"], p["blend"] = p["synthesis"] * _WINDOW, p["blend"] * _NOT_MEAN
            if self.radii:
                p["taps"] = p["taps"][: self.radii[index]].exp()
            yield p

    def forward(self, noisy, autocovariance):
        """The noise in a (batch, planes, Y, X) tensor whose Y and X are multiples of 16.

        `autocovariance` is a NumPy array, with that of each example.
        """
        batch, planes = noisy.shape[:2]
        images, lags = [noisy], [autocovariance]
        for _ in range(self.levels[0]):
            images.append(functional.avg_pool2d(images[-1], 2))
            lags.append([at_half_size(each) for each in lags[-1]])
        covariances = torch.from_numpy(
            np.float32([[patch_covariance(each) for each in level] for level in lags])
        )
        noise = torch.zeros_like(images[-1])
        hidden = torch.zeros(
            batch, planes, *(side // 4 + 2 for side in noise.shape[2:]), self.p["bias"].shape[1]
        )
        for index, (level, p) in enumerate(zip(self.levels, self._stages(), strict=True)):
            image, atoms = images[level], p["analysis"]
            if noise.shape != image.shape:
                noise = functional.interpolate(noise, scale_factor=2, mode="bilinear")
                hidden = hidden.repeat_interleave(2, 2).repeat_interleave(2, 3)[:, :, 1:-1, 1:-1]
            sigma = (((atoms @ covariances[level]) * atoms).sum(-1).clamp(min=0) + 1e-4).sqrt()
            p["analysis"], p["synthesis"] = atoms.T / sigma[:, None], p["synthesis"] * sigma[..., None]
            p["bias"] = p["bias"] + (sigma.log() - sigma.log().mean(-1, keepdim=True)) @ p["colour"]
            dy, dx = GRID_SHIFTS[index % 8]
            inputs = [image, noise]
            if self.radii:
                others = _neighbour_weights(p["taps"], planes) @ (image - p["trust"] * noise).flatten(2)
                inputs.append(others.view_as(image) - (image - noise))
            padded = [functional.pad(x, (4 + dx, 8 - dx, 4 + dy, 8 - dy), mode="reflect") for x in inputs]
            bend = padded[2] if self.radii else padded[0][:, :0]
            change, hidden = _Stage.apply(
                *padded[:2], bend, hidden, *(p[name] for name in stage.Weights._fields)
            )
            noise = noise + change[..., 4 + dy : dy - 8, 4 + dx : dx - 8]
        return noise

    @torch.no_grad()
    def export(self):
        """The arrays that the package loads."""
        stages = list(self._stages())
        for index, p in enumerate(stages):
            p["level"], p["shift"] = torch.tensor(self.levels[index]), torch.tensor(GRID_SHIFTS[index % 8])
        return {
            f"{index}/{name}": values.half().numpy()
            for index, p in enumerate(stages)
            for name, values in p.items()
        }
