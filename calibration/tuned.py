"""c-tuned against the peers on other networks, and on two threads against one."""

import json
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from calibration.command import finished_run
from mlpbench.impls.registry import BUILT_IN, FRAMEWORKS, TUNED
from mlpbench.record.rates import useful_rate
from mlpbench.record.schema import Run
from mlpbench.record.standings import Standings
from mlpbench.reports.findings import fastest_peer
from mlpbench.reports.units import duration, ratio
from mlpbench.workloads.catalogue import find_one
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


def _run_on(workloads: Iterable[Workload], *options: str) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        for number, workload in enumerate(workloads):
            (file := Path(folder, f"{number}.toml")).write_text(_as_toml(workload))
            options += ("--workload", str(file))
        return finished_run("--impl", "c-tuned", *options)


def _run_against(variant: Path, workloads: Iterable[Workload], *options: str) -> Run:
    """The baseline is the folder's tuned.c, built as c-tuned is."""
    flags = " ".join(BUILT_IN["c-tuned"].flags)
    (variant / "impl.toml").write_text(f'version = 1\nsources = ["tuned.c"]\nflags = "{flags}"\n')
    return _run_on(workloads, "--baseline", str(variant), *options)


def _gain(run: Run, workload: str, over: str) -> str:
    standings = Standings(run, workload)
    gain = standings.speedup("c-tuned", over)
    assert gain, f"{workload} was not timed"
    seconds = standings.time("c-tuned").value
    peak = run.peak_flops[run.workload(workload).network.dtype] * run.plan.threads
    share = useful_rate(run, workload, seconds) / peak
    return f"{ratio(gain)}, at {duration(seconds)} and {share:.0%} of the peak"


def _gains(run: Run) -> Iterator[str]:
    return (f"  {name}: {_gain(run, name, run.plan.baseline)}" for name in run.plan.main_workloads)


def peers() -> Iterator[str]:
    hidden = ((9,), (100,), (300,), (128, 64))
    workloads = [_with_hidden(name, *widths) for name in ("mnist-online", "mnist-batch") for widths in hidden]
    run = _run_on(workloads, "--rounds", "6", *(f"--impl={name}" for name in FRAMEWORKS))
    yield "c-tuned against the fastest peer, on other networks:"
    for name in run.plan.main_workloads:
        peer = fastest_peer(run, name) or run.plan.baseline
        yield f"  {name}, against {peer}: {_gain(run, name, peer)}"


def threads() -> Iterator[str]:
    workloads = [find_one("mnist-predict"), find_one("dense-batch")]
    workloads += [_with_batch("mnist-batch", rows) for rows in (32, 128, 512)]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tuned.c").write_text(ONE_THREAD)
        run = _run_against(Path(folder), workloads, "--threads", "2", *WHOLE_DATA)
    yield "c-tuned on two threads against one:"
    yield from _gains(run)
