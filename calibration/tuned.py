"""c-tuned against the peers on other networks, against the peak, and on two threads against one."""

import json
import tempfile
from collections.abc import Iterable, Iterator
from itertools import product
from pathlib import Path

from calibration.command import finished_run, speedups
from mlpbench.impls.registry import BUILT_IN, FRAMEWORKS, TUNED
from mlpbench.network.spec import DTYPES
from mlpbench.record.analysis import Analysis
from mlpbench.record.estimates import had_a_neighbour
from mlpbench.record.rates import operations_per_sample
from mlpbench.reports.findings import fastest_peer
from mlpbench.reports.units import duration, ratio
from mlpbench.workloads.catalogue import SWEEPS, find_one, sweep
from mlpbench.workloads.workload import Workload

WHOLE_DATA = ("--profile", "full", "--rounds", "6")

ONE_THREAD = f"""
#define mlp_create create_with_threads
#include "{TUNED}"
#undef mlp_create
mlp *mlp_create(const mlp_spec *spec) {{
    mlp_spec alone = *spec;
    alone.threads = 1;
    return create_with_threads(&alone);
}}
"""

# After training, it does as many operations again in the peak's loop. So both meet the same neighbours.
THEN_THE_PEAK = f"""
#define mlp_train train_alone
#include "{TUNED}"
#undef mlp_train
#include "{Path(TUNED).with_name("peak.c")}"
void mlp_train(mlp *net, const mlp_real *x, const mlp_real *y, const int *order, size_t rows,
               size_t epochs, size_t batch, double rate) {{
    train_alone(net, x, y, order, rows, epochs, batch, rate);
    multiply_add((size_t)((double)(rows * epochs) * OPERATIONS / multiply_add(1)));
}}
"""


def _with_hidden(name: str, *widths: int) -> Workload:
    workload = find_one(name)
    (inputs, *_, outputs), (hidden, last) = workload.network.sizes, workload.network.activations
    return workload.changed(
        name=f"{name}, hidden {'-'.join(map(str, widths))}",
        network={"sizes": [inputs, *widths, outputs], "activations": [*[hidden] * len(widths), last]},
        initializer={} if len(widths) == 1 else {"scheme": "auto"},  # glibc's schemes have one hidden layer
    )


def _with_batch(name: str, rows: int) -> Workload:
    return find_one(name).changed(name=f"{name}, batches of {rows}", training={"batch_size": rows})


def _as_toml(workload: Workload) -> str:
    """Each value in a workload is written in TOML as it is in JSON."""
    given = workload.model_dump(mode="json", exclude_none=True)
    given["data"] = workload.data.model_dump(mode="json", exclude_defaults=True)
    lines = [f"{key} = {json.dumps(given.pop(key))}" for key in ("version", "name", "description")]
    for section, keys in given.items():
        lines += [f"{section}.{key} = {json.dumps(value)}" for key, value in keys.items()]
    return "\n".join(lines)


def _run_on(workloads: Iterable[Workload], *options: str) -> Analysis:
    with tempfile.TemporaryDirectory() as folder:
        for number, workload in enumerate(workloads):
            (file := Path(folder, f"{number}.toml")).write_text(_as_toml(workload))
            options += ("--workload", str(file))
        return finished_run("--impl", "c-tuned", *options)


def _run_against(variant: Path, workloads: Iterable[Workload], *options: str) -> Analysis:
    """The baseline is the folder's tuned.c, built as c-tuned is."""
    flags = " ".join(BUILT_IN["c-tuned"].flags)
    (variant / "impl.toml").write_text(f'version = 1\nsources = ["tuned.c"]\nflags = "{flags}"\n')
    return _run_on(workloads, "--baseline", str(variant), *options)


def _gain(run: Analysis, workload: str, over: str) -> str:
    standings = run.standings[workload]
    gain = standings.speedup("c-tuned", over)
    assert gain, f"{workload} was not timed"
    return f"{ratio(gain)}, at {duration(standings.time('c-tuned').value)}"


def _gains(run: Analysis) -> Iterator[str]:
    return (f"  {name}: {_gain(run, name, run.plan.baseline)}" for name in run.plan.main_workloads)


def _against_peers(workloads: list[Workload]) -> Iterator[str]:
    run = _run_on(workloads, "--rounds", "4", *(f"--impl={name}" for name in FRAMEWORKS))
    for name in (workload.name for workload in workloads):
        peer = fastest_peer(run, name) or run.plan.baseline
        shared = had_a_neighbour(run.timed_rows(name)["c-tuned"].rounds)
        yield f"  {name}, against {peer}: {_gain(run, name, peer)}{', on a shared core' * shared}"


def peers() -> Iterator[str]:
    yield "c-tuned against the fastest peer, on other networks:"
    hidden = ((9,), (300,), (256, 128, 64))
    yield from _against_peers(
        [_with_hidden(name, *widths) for name in ("mnist-online", "mnist-batch") for widths in hidden]
    )


def sweeps() -> Iterator[str]:
    yield "c-tuned against the fastest peer, at each point of the sweeps:"
    for dtype, kind in product(DTYPES, SWEEPS):
        points = sweep(kind).values()
        yield from _against_peers(
            [point.changed(name=f"{point.name}, {dtype}", network={"dtype": dtype}) for point in points]
        )


def peak() -> Iterator[str]:
    workload = find_one("dense-batch")
    with tempfile.TemporaryDirectory() as folder:
        source = THEN_THE_PEAK.replace("OPERATIONS", str(operations_per_sample(workload, density=1)))
        Path(folder, "tuned.c").write_text(source)
        run = _run_against(Path(folder), [workload], *WHOLE_DATA)
    gain = speedups(run, "c-tuned")[workload.name]  # (work + peak) / work
    share, low, high = (f"{figure - 1:.1%}" for figure in (gain.value, gain.low, gain.high))
    yield f"On dense-batch, c-tuned reaches {share} [{low}, {high}] of the peak."


def threads() -> Iterator[str]:
    workloads = [find_one("mnist-predict"), find_one("dense-batch")]
    workloads += [_with_batch("mnist-batch", rows) for rows in (32, 128, 512)]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tuned.c").write_text(ONE_THREAD)
        run = _run_against(Path(folder), workloads, "--threads", "2", *WHOLE_DATA)
    yield "c-tuned on two threads against one:"
    yield from _gains(run)
