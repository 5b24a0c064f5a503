"""The SciPy script that a radar engineer would write: raw samples in, a table out."""

import sys

import numpy as np
from scipy import fft, ndimage, signal

CHIRP = np.exp(1j * np.pi * 0.8 / 500 * (np.arange(500) - 249.5) ** 2).astype(np.complex64)


def detect(path, pfa=1e-6):
    rows, window = [], np.hanning(64).astype(np.float32)[:, None]
    factor = 32 * (pfa ** (-1 / 32) - 1)
    for number, frame in enumerate(np.load(path, mmap_mode="r")):
        compressed = signal.fftconvolve(frame, CHIRP[None, ::-1].conj(), "valid", axes=1)
        power = np.abs(fft.fft(compressed * window, axis=0)) ** 2
        total = 37 * ndimage.uniform_filter(power, (1, 37)) - 5 * ndimage.uniform_filter(
            power, (1, 5)
        )
        labels, _ = ndimage.label(power > factor / 32 * total)
        for box in ndimage.find_objects(labels):
            peak = np.unravel_index(power[box].argmax(), power[box].shape)
            rows.append((number, box[1].start + peak[1], box[0].start + peak[0]))
    return rows


if __name__ == "__main__":
    np.savetxt(sys.argv[2], detect(sys.argv[1]), "%d", ",")
