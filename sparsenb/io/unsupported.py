"""Names for the files that no format reads, so that a message does not call them damaged."""

from sparsenb.io.registry import Probe, all_formats

_BY_SIGNATURE = {
    b"\x0e\x03\x13\x01": "an HDF4 file",
    b"MATLAB": "a MATLAB file",
    b"CDF\x05": "a NetCDF file with 64-bit data (CDF-5)",
    b"\x1f\x8b": "a gzip archive",
    b"BZh": "a bzip2 archive",
    b"PK\x03\x04": "a zip archive",
    b"NRRD": "an NRRD file",
    b"%PDF": "a PDF document",
    b"<!DOCTYPE html": "a web page",
    b"<!doctype html": "a web page",
    b"<html": "a web page",
    b"version https://git-lfs": "a Git LFS pointer to an image",
}
_BY_SUFFIX = {
    suffix: name
    for name, suffixes in {
        "an HDF4 file": ".hdf .hdf4 .h4 .he2",
        "a MATLAB file": ".mat",
        "an Olympus file": ".oib .oif .oir .vsi .ets",
        "a Gatan file": ".dm3 .dm4",
        "a DeltaVision file": ".dv .r3d",
        "a Zeiss AxioVision file": ".zvi",
        "a Leica project file": ".lei .lof .xlef",
        "a DICOM file": ".dcm",
        "a NIfTI file": ".nii",
        "a video": ".avi .mp4 .mov",
    }.items()
    for suffix in suffixes.split()
}
_ADVICE = {
    "a zip archive": "unpack it, or name what is in it, as in zip://image.tif::archive.zip",
    "a web page": "use the link to the file itself, which may need a login",
}
# A TIFF by its first bytes, which holds only previews of the pixels that lie in other files.
MISLEADING_SUFFIXES = (".vsi",)


def why_unread(probe: Probe) -> str | None:
    """What a file is, if that explains why it cannot be read."""
    name, suffix = probe.location.name, probe.location.suffix
    by_content = (kind for signature, kind in _BY_SIGNATURE.items() if probe.head.startswith(signature))
    if kind := next(by_content, _BY_SUFFIX.get(suffix)):
        advice = _ADVICE.get(kind, "convert or unpack it to a format such as TIFF")
        return f"{name} is {kind}, which is not supported: {advice}"
    formats = [format for format in all_formats() if format.signatures]
    is_any = any(probe.head.startswith(format.signatures) for format in formats)
    if not is_any and any(suffix in format.suffixes for format in formats):
        return f"{name} is not a {suffix} file, whatever its name says"
    return None
