"""Complex radar data, which is despeckled as its intensity."""

from sparsenb.engine.settings import Settings, Stated
from sparsenb.errors import InputError
from sparsenb.labels.roles import COMPLEX
from sparsenb.noise import NoiseModel
from sparsenb.support.array_types import AnyArray


def states_speckle(settings: Settings) -> bool:
    """A model that is still to be computed is taken for one of speckle."""
    return any(
        not isinstance(noise, NoiseModel) or any(one.looks for one in noise.channels)
        for noise in settings.stated_noises
    )


def for_intensity(settings: Settings) -> Settings:
    """The settings for the intensity of a complex image, if they ask for it."""
    if not states_speckle(settings):
        raise InputError(f"the image cannot be denoised: it is {COMPLEX}")

    def on_its_scale(noise: Stated) -> Stated:
        scales = [one.scale for one in noise.channels] if isinstance(noise, NoiseModel) else []
        if noise in ("speckle-amplitude", "speckle-db") or set(scales) - {"intensity"}:
            raise InputError("complex values are despeckled as intensity: state speckle, with no other scale")
        return "speckle-intensity" if isinstance(noise, str) else noise

    return settings.with_noises(on_its_scale)


def intensity(values: AnyArray, nodata: float | None) -> AnyArray:
    """The squared modulus, lazy if `values` is. Pixels of `nodata` keep that value."""
    real, imaginary = values.real, values.imag
    power = real * real + imaginary * imaginary
    if nodata:
        power[(real == nodata) & ((imaginary == 0) | (imaginary == nodata))] = nodata
    return power
