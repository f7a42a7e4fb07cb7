"""Rivals, each on one thread. They are never dependencies of the package."""

import numpy as np


def bm3dcpu(noisy, sigma, step, threads=1):
    """Two-pass BM3D from `vapoursynth-bm3dcpu`, on a 0..255 image, at the sigma where it scores best."""
    import vapoursynth

    core = vapoursynth.core
    core.num_threads = threads
    blank = core.std.BlankClip(
        width=noisy.shape[1], height=noisy.shape[0], format=vapoursynth.GRAYS, length=1
    )

    def fill(n, f):
        frame = f.copy()
        np.multiply(noisy, 1 / 255, out=np.asarray(frame[0]))
        return frame

    clip = core.std.ModifyFrame(blank, blank, fill)
    options = {"sigma": 1.4 * sigma, "block_step": step, "bm_range": 9}
    final = core.bm3dcpu.BM3D(clip, ref=core.bm3dcpu.BM3D(clip, **options), **options)
    return 255 * np.asarray(final.get_frame(0)[0])
