"""Run every benchmark, or those named, each in a process of its own."""

import subprocess
import sys
from pathlib import Path

SCRIPTS = sorted(Path(__file__).parent.glob("*.py"))
HELPERS = ("run", "timing", "plain_script")

for name in sys.argv[1:] or [path.stem for path in SCRIPTS if path.stem not in HELPERS]:
    print(f"\n{name}", flush=True)
    subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py")], check=True)
