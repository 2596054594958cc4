"""Kill a build at random moments, resume it, and compare each set with that of an unbroken build.

usage: python benchmarks/kills.py [KILLS] [ARGUMENTS OF build ...]

The moments lie between the build's claim on its folder and its end, since an earlier kill leaves nothing behind.
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import tide_annotate
from tide_annotate.cli import app
from tide_schema.format import layout


def start(arguments, out):
    command = [sys.executable, "-m", "tide_annotate", "build", *arguments, "--out", out]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    while not (out / layout.WORK).exists() and process.poll() is None:
        time.sleep(0.01)
    return process


def state(out):
    if (out / layout.MANIFEST).exists():
        return "written"
    if (out / layout.WORK / "new").exists():
        return "writing"
    return "annotating" if any(out.rglob("*.npz")) else "starting"


if __name__ == "__main__":
    kills = int(sys.argv[1]) if sys.argv[1:] else 20
    arguments = sys.argv[2:] or ["sample", "--limit", "3", "--domain", "sketch", "--quality", "fast"]
    random.seed(0)
    with tempfile.TemporaryDirectory() as folder:
        process, started = start(arguments, whole := Path(folder, "whole")), time.monotonic()
        process.wait()
        seconds, expected = time.monotonic() - started, tide_annotate.validate(whole).content_id
        states, identical = Counter(), 0
        for number in range(kills):
            process = start(arguments, out := Path(folder, str(number)))
            time.sleep(random.uniform(0, seconds))
            process.kill()
            process.wait()
            states[state(out)] += 1
            app(["build", *arguments, "--out", str(out)], standalone_mode=False)
            identical += tide_annotate.validate(out).content_id == expected
    print(line := json.dumps({"build": arguments, "kills": kills, "identical": identical, "killed_while": states}))
    with (Path(__file__).parent / "results" / "kills.jsonl").open("a") as results:
        print(line, file=results)
