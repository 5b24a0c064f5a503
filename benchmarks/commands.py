"""Every command and public function, on a small input and on one ten times as large."""

import os
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image
from timing import run_command

import echosift

# name: (frames of the small input, arguments with {n} for the frames)
COMMANDS = {
    "simulate": (12, "simulate coast --frames {n} -o coast{n}.nc"),
    "simulate, 64 pulses": (10, "simulate pulse --frames {n} -o pulse{n}.nc"),
    "simulate, ships": (10, "simulate ships --frames {n} -o ships{n}.nc"),
    "info": (12, "info coast{n}.nc"),
    "detect": (12, "detect coast{n}.nc -o out"),
    "detect --no-report": (12, "detect coast{n}.nc -o out --no-report"),
    "detect, 64 pulses": (10, "detect pulse{n}.nc -o out --no-report"),
    "screen": (12, "screen coast{n}.nc -o out"),
    "screen, PNG files": (100, "screen png{n} -o out --no-report"),
    "clutter": (12, "clutter coast{n}.nc -o out"),
    "run": (12, "run coast{n}.nc -o out"),
    "evaluate": (12, "evaluate coast{n}.nc -o out"),
    "decompose": (10, "decompose ships{n}.nc -o out"),
    "train, bi-darwin": (12, "train coast{n}.nc --detector bi-darwin -o darwin.model"),
}


def functions(size):
    rng = np.random.default_rng(0)
    coast, ships = (
        echosift.open(name) for name in (f"coast{12 * size}.nc", f"ships{10 * size}.nc")
    )
    scattering = rng.standard_normal((4, 64, 300 * size, 2)) @ [1, 1j]
    features, classes = rng.standard_normal((500 * size, 50)), rng.integers(-1, 3, 500 * size)
    return {
        "open": partial(echosift.open, coast.attrs["source"]),
        "save": partial(echosift.save, coast, "copy.nc"),
        "detect": partial(echosift.detect, coast),
        "detect, bi-darwin": partial(
            echosift.detect, coast, model=echosift.load_model("darwin.model")
        ),
        "compare": partial(echosift.compare, coast),
        "screen": partial(echosift.screen, coast),
        "fit_clutter": partial(echosift.fit_clutter, coast),
        "decompose_maps": partial(echosift.decompose_maps, ships),
        "coherency": partial(echosift.coherency, scattering),
        "decompose": partial(echosift.decompose, echosift.coherency(scattering), "h-a-alpha"),
        "cfar": partial(echosift.cfar, rng.exponential(size=(64 * size, 4096))),
        "rank_pool": partial(echosift.rank_pool, rng.standard_normal((5000 * size, 21, 12))),
        "lbp_histogram": partial(echosift.lbp_histogram, rng.random((256 * size, 256))),
        "WRBDA": partial(echosift.WRBDA().fit, features, classes),
        "PrototypeClassifier": partial(echosift.PrototypeClassifier().fit, features, classes > 0),
    }


def seconds(job):
    started = time.perf_counter()
    job()
    return time.perf_counter() - started


def main():
    rng = np.random.default_rng(0)
    for count in (100, 1000):
        Path(f"png{count}").mkdir()
        for number in range(count):
            levels = 100 + 20 * np.log10(rng.exponential(size=(256, 256))).clip(-4)
            Image.fromarray(levels.astype(np.uint8)).save(f"png{count}/{number}.png")
    for name, (frames, line) in COMMANDS.items():
        small, large = (
            partial(run_command, sys.executable, "-m", "echosift", *line.format(n=n).split())
            for n in (frames, 10 * frames)
        )
        print(f"echosift {name}: {seconds(small):.1f} s, {seconds(large):.1f} s", flush=True)
    for (name, small), large in zip(functions(1).items(), functions(10).values(), strict=True):
        small()
        print(f"{name}: {1000 * seconds(small):.1f} ms, {1000 * seconds(large):.1f} ms", flush=True)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main()
