"""`nox -s calibrate`. Arguments choose among the parts, which together take over an hour."""

import sys

from mlpbench.calibration import grading, timing, tuned
from mlpbench.errors import one_of

PARTS = {
    part.__name__: part
    for part in (
        *(timing.durations, timing.stopwatch, timing.planted, timing.busy, timing.idle),
        *(grading.grading, grading.sandbox, grading.growth),
        *(tuned.earlier, tuned.shapes, tuned.peers, tuned.threads),
    )
}

for name in [one_of("part", name, PARTS) for name in sys.argv[1:]] or PARTS:
    for line in PARTS[name]():
        print(line, flush=True)
