"""Rivals, each on one thread. They are never dependencies of the package."""

import tempfile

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


def bm3d(noisy, sigma):
    import bm3d

    profile = bm3d.BM3DProfile()
    profile.num_threads = 1
    return bm3d.bm3d(noisy, sigma, profile)


def noise2void(frames, steps):
    """One network from `careamics`, trained on all these noisy frames and then run on each."""
    import torch
    from careamics import CAREamist
    from careamics.config import create_advanced_n2v_config

    torch.set_num_threads(1)
    frames, epochs = [np.float32(frame) for frame in frames], min(steps, 30)
    config = create_advanced_n2v_config(
        "peer",
        "array",
        "YX",
        (64, 64),
        16,
        epochs,
        steps // epochs,
        masked_pixel_percentage=2,
        num_workers=0,
        seed=1,
    )
    with tempfile.TemporaryDirectory() as folder:
        network = CAREamist(config, work_dir=folder, enable_progress_bar=False)
        network.train(train_data=frames)
        return [np.squeeze(result) for result in network.predict(frames, batch_size=1, num_workers=0)[0]]


def non_local_means(noisy, sigma):
    from skimage import restoration

    return restoration.denoise_nl_means(noisy, patch_size=5, patch_distance=6, h=0.7 * sigma, sigma=sigma)


def wavelets(noisy, sigma):
    from skimage import restoration

    return restoration.denoise_wavelet(noisy, sigma, "sym8")


def total_variation(noisy, sigma):
    from skimage import restoration

    return restoration.denoise_tv_chambolle(noisy, 0.8 * sigma)


SLOW = {
    "bm3d": bm3d,
    "scikit-image NLM": non_local_means,
    "scikit-image wavelets": wavelets,
    "scikit-image TV": total_variation,
}
