"""Compares symtrace with NumPy, and with whichever of JAX, PyTorch and Numba are installed.

Each system runs in a process of its own, with empty caches. Results are checked against NumPy at
three sizes (the loop programs at two) before the steady state is timed. Prints Markdown tables.
"""

import argparse
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

import everyday
from loop_programs import PROGRAMS
from measure import WORKLOADS
from systems import GPU_SYSTEMS, LOOP_SYSTEMS, PEERS


def in_new_process(script, *args):
    with tempfile.TemporaryDirectory() as cache:
        owners = "SYMTRACE", "TORCHINDUCTOR", "TRITON", "NUMBA", "CUPY"
        caches = {f"{owner}_CACHE_DIR": cache for owner in owners}
        command = [sys.executable, Path(__file__).with_name(script), *args]
        done = subprocess.run(command, env=os.environ | caches, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def print_table(header, rows):
    print("", *(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)), sep="\n")


def speed_ups(reports):
    """For each system but NumPy, and each workload that it runs: NumPy's time over its own."""
    eager = reports["numpy"]["workloads"]
    return {
        system: {name: eager[name]["steady"] / found["steady"] for name, found in report["workloads"].items()}
        for system, report in reports.items()
        if system != "numpy"
    }


def print_steady_state(reports):
    ratios, eager, own = speed_ups(reports), reports["numpy"]["workloads"], reports["symtrace"]["workloads"]
    columns = dict(ratios)
    if len(ratios) > 1:
        best = {name: max(ratios[peer].get(name, 0) for peer in ratios if peer in PEERS) for name in eager}
        columns["symtrace / fastest peer"] = {
            name: ratios["symtrace"][name] / best[name] for name in eager if best[name]
        }
    columns["peak memory / NumPy's"] = {name: own[name]["peak"] / eager[name]["peak"] for name in eager}
    rows = [
        [
            name,
            f"{eager[name]['steady'] * 1e3:.3g} ms",
            *(f"{c[name]:.2f}x" if name in c else "" for c in columns.values()),
        ]
        for name in eager
    ]
    means = [f"**{geometric_mean(column.values()):.2f}x**" for column in list(columns.values())[:-1]]
    print_table(["workload", "NumPy", *columns], [*rows, ["geometric mean", "", *means, ""]])


def milliseconds(report, key, names):
    mean = geometric_mean(report["workloads"][name][key] for name in names) * 1e3
    return f"{mean:,.{0 if mean >= 10 else 1}f} ms"


def print_first_calls(reports):
    own, rows = reports["symtrace"], []
    for system, report in reports.items():
        if system != "numpy" and (names := list(report["workloads"])):
            times = [milliseconds(r, key, names) for key in ("first", "new_shape") for r in (report, own)]
            rows.append(
                [f"{system} {report['version']}", str(len(names)), f"{report['start_up']:.2f} s", *times]
            )
    alike = "symtrace, same workloads"
    print_table(["system", "workloads run", "start-up", "first call", alike, "new shape", alike], rows)


def print_gpu(reports):
    times = {label: report["workloads"] for label, report in reports.items()}
    eager = times.pop("CuPy")

    def ratios(slow, fast):
        return {
            name: slow[name]["steady"] / fast[name]["steady"]
            for name in eager
            if name in slow and name in fast
        }

    columns = {label: ratios(eager, found) for label, found in times.items()}
    for label in [label for label in times if label != "torch.compile" and "torch.compile" in times]:
        columns[f"{label} / torch.compile"] = ratios(times["torch.compile"], times[label])
    rows = [
        [
            name,
            f"{found['steady'] * 1e6:.0f} µs",
            *(f"{c[name]:.2f}x" if name in c else "" for c in columns.values()),
        ]
        for name, found in eager.items()
    ]
    means = [f"**{geometric_mean(column.values()):.2f}x**" if column else "" for column in columns.values()]
    print_table(["workload", "CuPy", *columns], [*rows, ["geometric mean", "", *means]])
    rows = [
        [
            f"{label} ({report['version']})",
            *(milliseconds(report, key, report["workloads"]) for key in ("first", "new_shape")),
        ]
        for label, report in reports.items()
        if report["workloads"]
    ]
    print_table(["system", "first call", "new shape"], rows)


def print_programs(report):
    rows = [
        [name, f"{found['speed_up']:.2f}x", f"{found['first']:.2f} s"]
        for name, found in report["programs"].items()
    ]
    print_table(["program", "against NumPy", "first call"], rows)
    times = ", ".join(f"{system} {took * 1e3:.0f} ms" for system, took in report["tracing"].items())
    print(f"\nTracing a 12-layer GPT-2 with a symbolic length: {times}.")
    growth = report["growth"]
    print(
        f"From 10,000 to 100,000 nodes, time grows {growth['time']:.1f}x and memory {growth['memory']:.1f}x."
    )


def print_loops(reports):
    times = {system: report["programs"] for system, report in reports.items()}
    names, compilers = list(times["numpy"]), list(times)[1:]

    def column(system, key):
        return [times[system][name][key] for name in names]

    columns = {system: column(system, "steady") for system in times}
    columns |= {f"{system}, first call": column(system, "first") for system in compilers}
    rows = [
        [name, *(f"{took * 1e3:,.{0 if took >= 0.1 else 2}f} ms" for took in row)]
        for name, *row in zip(names, *columns.values(), strict=True)
    ]
    print_table(["loop program", *columns], rows)

    def ratio(slow, fast):
        return f"{geometric_mean(columns[slow]) / geometric_mean(columns[fast]):.2f}x"

    print(f"\nIn geometric mean, NumPy takes {ratio('numpy', 'symtrace')} symtrace's time.")
    if "numba" in times:
        print(f"In the steady state, symtrace takes {ratio('symtrace', 'numba')} Numba's time.")
        print(f"Numba's first call takes {ratio('numba, first call', 'symtrace, first call')} symtrace's.")
    if "cavity_flow" in names:
        speed_up = times["numpy"]["cavity_flow"]["steady"] / times["symtrace"]["cavity_flow"]["steady"]
        trace = reports["symtrace"]["trace"]
        print(f"The cavity flow solver traces in {trace:.2f} s and runs {speed_up:.1f}x faster than NumPy.")


def compare_loops(names, quick):
    systems = list(LOOP_SYSTEMS)[: 2 if quick or not importlib.util.find_spec("numba") else None]
    print_loops({system: in_new_process("loops.py", system, *names) for system in systems})


def draw_chart(reports, path):
    import matplotlib.pyplot as plt

    ratios, names = speed_ups(reports), list(reports["numpy"]["workloads"])
    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(7.5, 4.6), layout="constrained")
    for (system, found), marker in zip(ratios.items(), "os^D", strict=False):
        style = {"s": 70, "zorder": 3} if system == "symtrace" else {"s": 28, "zorder": 2}
        axes.scatter(
            list(found.values()), [names.index(name) for name in found], marker=marker, label=system, **style
        )
    axes.axvline(1, color="grey", linewidth=1)
    axes.set(xscale="log", xlabel="speed-up over NumPy (further right is faster)")
    axes.set_yticks(range(len(names)), names)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.invert_yaxis()
    axes.grid(axis="y", color="0.9")
    figure.legend(loc="outside upper center", ncols=len(ratios), frameon=False)
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "workloads",
        nargs="*",
        metavar="WORKLOAD",
        help=f"of {', '.join(WORKLOADS)}; default: the first twelve",
    )
    parser.add_argument("--quick", action="store_true", help="only the workloads, and only against NumPy")
    parser.add_argument("--everyday", action="store_true", help="only the programs of everyday.py")
    parser.add_argument("--gpu", action="store_true", help="on a GPU, against CuPy and torch.compile")
    parser.add_argument(
        "--loops", action="store_true", help=f"only the loop programs; WORKLOAD is of {', '.join(PROGRAMS)}"
    )
    parser.add_argument("--chart", type=Path, help="draw the steady state to this file; needs matplotlib")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(PROGRAMS if options.loops else WORKLOADS):
        parser.error(f"there is no workload {unknown.pop()!r}")
    options.workloads += everyday.WORKLOADS if options.everyday else ()
    if options.loops:
        if options.gpu or options.chart:
            parser.error("--loops runs on the CPU and draws no chart")
        return compare_loops(options.workloads, options.quick)
    if options.gpu:
        with_torch = importlib.util.find_spec("torch") and not options.quick
        labels = list(GPU_SYSTEMS)[: None if with_torch else 2]
        return print_gpu({label: in_new_process("measure.py", label, *options.workloads) for label in labels})
    peers = [] if options.quick else [peer for peer in PEERS if importlib.util.find_spec(peer)]
    reports = {
        name: in_new_process("measure.py", name, *options.workloads) for name in ("numpy", "symtrace", *peers)
    }
    print_steady_state(reports)
    print_first_calls(reports)
    if not options.quick and not options.workloads:
        print_programs(in_new_process("programs.py"))
        compare_loops([], quick=False)
    if options.chart:
        draw_chart(reports, options.chart)


if __name__ == "__main__":
    main()
