#!/usr/bin/env python3
"""Runs a release `depute` and its peers against one scripted model server, in turns, and prints ratios.

    compare.py --build                      once; polyc needs protoc on PATH or in $PROTOC
    compare.py DEPUTE [-w fan-out ...] [-n 5] [--peers floor polyc rig] [--check]

With --check it exits 1 unless every target in docs/performance.md is met.
"""
import argparse, contextlib, json, os, resource, shutil, signal, statistics, subprocess, sys, tempfile, threading, time
import urllib.request
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
TARGET = Path(os.environ.get("DEPUTE_BENCH_TARGET", Path.home() / ".cache/depute-bench"))
POLYC_MAX_FANOUT = 16
POLYC_RESULT_BYTES = 16384


class Workload(NamedTuple):
    workers: int
    steps: int
    chunks: int
    latency_ms: int = 0
    lead: float = 2.0  # how many times less CPU than the best peer, with the journal on
    pace_ms: int = 0  # between two events of a worker's stream
    has_tls: bool = False  # and so HTTP/2

    def worker_model(self):
        return f"worker-s{self.steps}-c{self.chunks}-l{self.latency_ms}-p{self.pace_ms}"


WORKLOADS = {
    "cold-start": Workload(1, 1, 10, lead=1.0),
    "fan-out": Workload(256, 4, 50, lead=2.5),
    "long-history": Workload(4, 200, 10, lead=8.0),
    "in-flight": Workload(2000, 2, 10, 1000, lead=2.5),
    "streaming": Workload(16, 0, 20000, lead=1.5),
    # The same work as real services give it.
    "real-fan-out": Workload(256, 4, 50, pace_ms=3, has_tls=True),
    "real-long-history": Workload(4, 200, 10, pace_ms=3, has_tls=True),
    "real-in-flight": Workload(2000, 2, 10, 1000, pace_ms=3, has_tls=True),
    "real-streaming": Workload(16, 0, 1000, pace_ms=3, has_tls=True),
}


class Server(NamedTuple):
    url: str
    tls_url: str
    certificate: Path


def build(peers):
    # One at a time, so that no peer inherits another's cargo features.
    for package in ("modelsim", *(f"peer-{name}" for name in peers)):
        command = ["cargo", "build", "--release", "--locked", "--target-dir", TARGET, "-p", package]
        subprocess.run(command, cwd=HERE, check=True)


@contextlib.contextmanager
def modelsim():
    with tempfile.TemporaryDirectory() as folder:
        certificate, key = Path(folder, "certificate.pem"), Path(folder, "key.pem")
        subprocess.run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
                        "-subj", "/CN=modelsim", "-addext", "subjectAltName=IP:127.0.0.1",
                        "-addext", "basicConstraints=CA:FALSE", "-out", certificate, "-keyout", key],
                       check=True, capture_output=True)
        process = subprocess.Popen([TARGET / "release/modelsim", certificate, key], stdout=subprocess.PIPE, text=True)
        try:
            yield Server(process.stdout.readline().strip(), process.stdout.readline().strip(), certificate)
        finally:
            process.kill()
            process.wait()


def depute_command(binary, url, load, workspace, journal):
    agents = workspace / ".depute/agents"
    agents.mkdir(parents=True)
    (agents / "worker.md").write_text(
        f"---\nname: worker\ndescription: A worker.\nmodel: sim/{load.worker_model()}\ntools: [read_file]\n---\n"
        "You are a worker.\n")
    config = workspace.parent / "bench.toml"
    config.write_text(f"""model = "sim/lead-w{load.workers}"
[providers.sim]
kind = "openai"
base_url = "{url}/v1"
[agents]
max_concurrent = {load.workers}
max_spawns = {load.workers}
max_steps = 1000
max_result_bytes = {load.workers * POLYC_RESULT_BYTES}
[budget]
tokens = 100_000_000_000
[journal]
enabled = {str(journal).lower()}
""")
    return [binary, "run", "--config", config, "go"]


def measure(name, binary, server, load):
    """One checked run: CPU seconds, wall seconds and peak memory in MB."""
    url = server.tls_url if load.has_tls else server.url
    with tempfile.TemporaryDirectory() as root:
        root, leads = Path(root), 1
        workspace = root / "workspace"
        workspace.mkdir()
        shutil.copy(HERE / "data.txt", workspace)
        if name.startswith("depute"):
            command = depute_command(binary, url, load, workspace, journal=name != "depute")
        else:
            leads = max(1, load.workers // POLYC_MAX_FANOUT) if name == "polyc" else 1
            command = [TARGET / f"release/peer-{name}", url + "/v1", f"lead-w{load.workers // leads}", load.worker_model()]
        env = {"PATH": os.environ["PATH"], "HOME": root, "DEPUTE_HOME": root / "home", "LEADS": str(leads)}
        if load.has_tls:
            env["SSL_CERT_FILE"] = server.certificate
        urllib.request.urlopen(server.url + "/reset", b"").close()
        with open(root / "out", "w") as out, open(root / "err", "w") as err:
            start = time.perf_counter()
            # GNU time's peak memory leaves this script's out; wait4's CPU time has microseconds.
            child = subprocess.Popen(["/usr/bin/time", "-o", root / "rss", "-f", "%M", *command], cwd=workspace, env=env,
                                     stdin=subprocess.DEVNULL, stdout=out, stderr=err, start_new_session=True)
            timer = threading.Timer(120, os.killpg, (child.pid, signal.SIGKILL))
            timer.start()
            _, _, usage = os.wait4(child.pid, 0)
            wall = time.perf_counter() - start
            timer.cancel()
        stats = json.load(urllib.request.urlopen(server.url + "/stats"))
        answer, requests = (root / "out").read_text().strip(), load.workers * (load.steps + 1) + 2 * leads
        if answer != f"done {load.workers}" or not stats["requests"] == stats["streamed"] == requests:
            sys.exit(f"{(root / 'err').read_text()[-600:]}\n{name} did other work: said {answer[:80]!r} after "
                     f"{stats['requests']} requests ({stats['streamed']} streamed), not {requests}")
        return usage.ru_utime + usage.ru_stime, wall, int((root / "rss").read_text().split()[-1]) * 1024 / 1e6


def shortfalls(title, load, medians):
    peers = [figures for name, figures in medians.items() if name in ("polyc", "rig")]
    best_cpu, _, best_rss = map(min, zip(*peers))
    cpu, _, rss = medians["depute+journal"]
    ratios = [("CPU", best_cpu / cpu, load.lead)]
    if title == "in-flight":
        ratios.append(("memory", best_rss / rss, 3.0))
    print("  best peer / depute+journal: " + ", ".join(f"{what} {got:.2f} (target {want:g})" for what, got, want in ratios))
    return [f"{title} {what} {got:.2f}<{want:g}" for what, got, want in ratios if got < want]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("depute", nargs="?", type=lambda path: Path(path).resolve())
    parser.add_argument("--build", action="store_true")
    parser.add_argument("--check", action="store_true")
    parser.add_argument("--peers", nargs="+", default=["floor", "polyc", "rig"], choices=["floor", "polyc", "rig"])
    parser.add_argument("-w", "--workloads", nargs="+", default=list(WORKLOADS), choices=WORKLOADS)
    parser.add_argument("-n", "--runs", type=int, default=5)
    args = parser.parse_args()
    if args.build:
        return build(args.peers)
    compared = args.depute and args.peers != ["floor"]
    if args.check and not compared:
        parser.error("--check needs DEPUTE and a peer other than the floor")
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    names = args.peers + (["depute", "depute+journal"] if args.depute else [])
    short = []
    with modelsim() as server:
        for name in names:
            measure(name, args.depute, server, WORKLOADS["cold-start"])  # warms the page cache
        for title in args.workloads:
            load = WORKLOADS[title]
            able = [name for name in names if name != "floor" or not load.has_tls]
            rounds = [[measure(name, args.depute, server, load) for name in able] for _ in range(args.runs)]
            medians = {name: [*map(statistics.median, zip(*runs))] for name, runs in zip(able, zip(*rounds))}
            print(title)
            for name, (cpu, wall, rss) in medians.items():
                print(f"  {name:15} {cpu:8.4f} s CPU {wall:7.3f} s wall {rss:7.1f} MB")
            if compared:
                short += shortfalls(title, load, medians)
    if compared:
        print("short of target: " + "; ".join(short) if short else "every target met")
    sys.exit(args.check and bool(short))


if __name__ == "__main__":
    main()
