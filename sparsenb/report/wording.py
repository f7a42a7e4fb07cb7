"""A paragraph for a paper's methods section."""

from dataclasses import replace

from sparsenb.engine.plan import Plan
from sparsenb.noise import ChannelNoise
from sparsenb.version import __version__

_METHODS = {
    "ista": "Each overlapping patch was coded sparsely in a dictionary, and the patches were averaged",
    "global": "The image and sparse codes of its overlapping patches were estimated jointly, in turns",
}
_LEARNED = (
    "Overlapping patches were shrunk in learned dictionaries over several stages, with pretrained weights"
)


def methods_paragraph(plan: Plan) -> str:
    job, channels = plan.job, plan.noise.channels
    name, strength = job.method.describe()["name"], job.settings.strength
    origin = "measured on a calm region" if job.settings.calm else "estimated from the data"
    if all(isinstance(job.stated_noise(band), ChannelNoise) for band in range(job.band_count)):
        origin = "given"
    if len(set(channels)) == 1:
        noise = f"The noise model was {origin}: {replace(channels[0], note='')}"
    else:
        noise = f"A noise model was {origin} for each of the {len(channels)} channels"
    sentences = {
        f'Data were denoised with sparsenb {__version__} (method "{name}", strength {strength:g})': True,
        noise: True,
        "The variance was stabilised first, and the result was returned to the original units": any(
            channel.kind not in ("none", "gaussian") for channel in channels
        ),
        _METHODS.get(name, _LEARNED): True,
        "Neighbouring planes were used together": job.layout.stacked and job.method.reach(True).halo[0] > 0,
        "Spectral bands were denoised jointly, in their noise-whitened principal components": any(
            group.basis for groups in plan.groups for group in groups
        ),
        "Channels were denoised separately": len(plan.groups) > 1,
        "Isolated hot pixels were replaced": job.settings.hot_pixels,
    }
    return " ".join(f"{sentence}." for sentence, applies in sentences.items() if applies)
