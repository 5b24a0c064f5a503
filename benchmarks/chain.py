"""Raw samples to table: beside a plain script, at ten times the length, and starting up."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import plain_script
from timing import median_seconds, run_command

import echosift

ECHOSIFT = (sys.executable, "-m", "echosift")
RADAR = {
    "axes": "frame,pulse,sample",
    "waveform": "lfm",
    "sample_rate": 1e7,
    "bandwidth": 8e6,
    "pulse_width": 5e-5,
}
FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in RADAR.items()]


def write_recording(path, frames):
    rng, shape = np.random.default_rng(0), (frames, 64, 4096)
    echo = 0.1 * np.outer(np.exp(0.7j * np.arange(64)), plain_script.CHIRP)
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<c8", "fortran_order": False, "shape": shape}
        )
        for number in range(frames):
            frame = rng.standard_normal((64, 2 * 4096), np.float32).view(np.complex64)
            frame[:, 1000 + number : 1500 + number] += echo
            file.write(frame)


def main():
    with tempfile.TemporaryDirectory() as name:
        files = {frames: Path(name, f"{frames}.npy") for frames in (1, 200, 2000)}

        def command(frames, *options):
            run = (*ECHOSIFT, "detect", files[frames], *FLAGS, "-o", name, "--no-report", *options)
            return partial(run_command, *run)

        def call(detector):
            return lambda: echosift.detect(echosift.open(files[200], **RADAR), detector=detector)

        for frames, path in files.items():
            write_recording(path, frames)
        # First, while this process is small: a child's peak starts from its parent's.
        short, long = (command(frames, "--detector=ca")() for frames in (200, 2000))
        print(f"peak memory: {short:.0f} MB for 200 frames, {long:.0f} MB for 2000")
        script = (sys.executable, plain_script.__file__, files[200], Path(name, "plain.csv"))
        for what, ours, plain in (
            ("in Python", call("ca"), partial(plain_script.detect, files[200])),
            ("as programs", command(200, "--detector=ca"), partial(run_command, *script)),
        ):
            mine, theirs = median_seconds({"ours": ours, "plain": plain}).values()
            print(f"200 frames, ca, {what}: {mine:.2f} s, script {theirs:.2f} s", end=": ")
            print(f"{theirs / mine:.1f} x")
        print(f"200 frames, auto, in Python: {median_seconds({'': call('auto')}, 0, 1)['']:.2f} s")
        starts = {
            "--help": partial(run_command, *ECHOSIFT, "--help"),
            "detect, one frame": command(1),
        }
        for what, seconds in median_seconds(starts).items():
            print(f"echosift {what}: {seconds:.2f} s")


if __name__ == "__main__":
    main()
