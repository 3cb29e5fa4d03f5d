#!/usr/bin/env python3
"""Times a release `depute` on jobs of one size and of ten times that size, to show what grows faster than its job.

    wide.py DEPUTE [CASE ...]

Each figure is the least of three runs, but for a map's. The searches need `rg` on PATH.
"""
import json, os, resource, subprocess, sys, tempfile, time, urllib.request
from pathlib import Path

import wires
from compare import HERE, modelsim

DEPUTE = Path(sys.argv[1]).resolve()
STUB = 'model = "stub/lead"\nproviders.stub = { kind = "stub", script = "../script.toml" }\n'
ROOMY = 'budget.tokens = "unlimited"\nagents.max_steps = 100000\nagents.max_spawns = 100000\n'


class Desk:
    """A workspace with a `$DEPUTE_HOME` of its own."""

    def __init__(self, root):
        self.root, self.work = Path(root), Path(root) / "work"
        self.env = {"PATH": os.environ["PATH"], "HOME": root, "DEPUTE_HOME": self.root / "home"}
        self.put("data.txt", (HERE / "data.txt").read_text())

    def put(self, path, text):
        (self.work / path).parent.mkdir(parents=True, exist_ok=True)
        (self.work / path).write_text(text)

    def configure(self, settings):
        self.put("../home/config.toml", settings)

    def define(self, header):
        self.put(".depute/agents/worker.md", f"---\nname: worker\ndescription: A worker.\n{header}\n---\nWork.\n")

    def run(self, *command, files=None, status=0, piped=os.devnull):
        """CPU seconds, wall seconds, peak MB, and the output."""
        limit = files and (lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (files, files)))
        with open(self.root / "out", "w") as out, open(self.root / "err", "w") as err, open(piped) as given:
            start = time.perf_counter()
            child = subprocess.Popen(["/usr/bin/time", "-o", self.root / "rss", "-f", "%M", *command], cwd=self.work,
                                     env=self.env, stdin=given, stdout=out, stderr=err, preexec_fn=limit)
            _, ended, usage = os.wait4(child.pid, 0)
            wall = time.perf_counter() - start
        if os.waitstatus_to_exitcode(ended) != status:
            sys.exit(f"{command[:4]} failed: {(self.root / 'err').read_text()[-600:]}")
        peak = int((self.root / "rss").read_text().split()[-1]) / 1000
        return usage.ru_utime + usage.ru_stime, wall, peak, (self.root / "out").read_text()

    def time(self, *command, says="", before=lambda: None, **options):
        runs = [before() or self.run(*command, **options) for _ in range(3)]
        if not all(says in run[3] for run in runs):
            sys.exit(f"{command[:4]} did other work: it said {runs[0][3][:200]!r}, not {says!r}")
        return [min(run[column] for run in runs) for column in range(3)]

    def tree(self, files):
        for n in range(files):
            self.put(f"src/{n // 500}/{n // 25}/f{n}.rs", f"fn f{n}() {{\n" + f"    let value = {n} + 1;\n" * 60 + "}\n")


def call(model, tool, **arguments):
    fields = ", ".join(f"{key} = {json.dumps(value)}" for key, value in arguments.items())
    return f'[[{model}]]\ncalls = [{{ tool = "{tool}", arguments = {{ {fields} }} }}]\n'


def workers(desk, size):
    """SIZE workers in one run under 1,024 open files, 64 at a time or all at once."""
    with modelsim() as (url, *_):
        desk.define("model: sim/worker-s1-c10-l20")
        for name, limit in ("queued", 64), ("in flight", size):
            desk.configure(f'model = "sim/lead-w{size}"\nproviders.sim = {{ kind = "openai", base_url = "{url}/v1" }}\n'
                           f"{ROOMY}agents.max_concurrent = {limit}\nagents.max_result_bytes = 10_000_000")
            yield name, desk.time(DEPUTE, "run", "go", files=1024, says=f"done {size}")


def depth(desk, size):
    """A chain of SIZE agents, each the child of the last, with one slot."""
    with modelsim() as (url, *_):
        desk.define("can_delegate_to: [worker]")
        desk.configure(f'model = "sim/recurse-n{size + 1}"\nproviders.sim = {{ kind = "openai", base_url = "{url}/v1" }}\n'
                       f"{ROOMY}agents.max_concurrent = 1\nagents.max_spawn_depth = {size}")
        reset = lambda: urllib.request.urlopen(url + "/reset", b"").close()
        yield "chain", desk.time(DEPUTE, "run", "--strict", "go", says="unwound", before=reset)


def resume(desk, size):
    """`depute resume` of a run of SIZE steps. Reading its script is part of the figure."""
    desk.configure(STUB + ROOMY)
    steps = call("lead", "read_file", path="data.txt", limit=10) * size

    def stop_short():
        desk.put("../script.toml", steps)
        desk.run(DEPUTE, "run", "go", status=1)
        desk.put("../script.toml", steps + '[[lead]]\ntext = "done"')
    yield "resume", desk.time(DEPUTE, "resume", says="done", before=stop_short)


def items(desk, size):
    """`depute map` over SIZE items, with results of 4 bytes and of 4 KB, and a `resume` that reads the latter back."""
    desk.configure(STUB + ROOMY)
    desk.define("")
    desk.put("../items", "".join(f"item {n}\n" for n in range(size)))
    for name, words in ("map", 1), ("map, long results", 1000):
        desk.put("../script.toml", f'[[lead]]\ntext = "{"done" * words}"')
        ran = desk.run(DEPUTE, "map", "worker", "Look at {{item}}.", piped=desk.root / "items")
        if ran[3].count('"status":"completed"') != size:
            sys.exit("the map did not print each item")
        yield name, ran[:3]
    yield "resume", desk.run(DEPUTE, "resume")[:3]


def status(desk, size):
    """`agent status ID` on a journal of SIZE runs."""
    desk.configure(STUB)
    desk.define("")
    desk.put("../script.toml", '[[lead]]\ntext = "done"')
    desk.put("jobs.toml", "".join(f'[[job]]\nid = "j{n}"\ncron = "0 0 * * *"\nagent = "worker"\ntask = "go"\n' for n in range(500)))
    for _ in range(size // 500):
        desk.run(DEPUTE, "schedule", "run", "--once", "jobs.toml")
    agent = json.loads(desk.run(DEPUTE, "agent", "status", "--json")[3])[0]["id"]
    yield "status", desk.time(DEPUTE, "agent", "status", agent[:10], says="completed")


def search(desk, size):
    """A whole run whose one call searches SIZE files, beside ripgrep."""
    desk.configure(STUB + "journal.enabled = false")
    desk.tree(size)
    for tool, pattern, rg in ("grep", r"fn f\d*777\(", []), ("glob", "**/*777.rs", ["--files", "-g"]):
        desk.put("../script.toml", call("lead", tool, pattern=pattern) + '[[lead]]\ntext = "{{results}}"')
        yield tool, desk.time(DEPUTE, "run", "go", says="f1777.rs")
        yield f"{tool} by rg", desk.time("rg", *rg, pattern, ".", says="f1777.rs")


def worktree(desk, size):
    """An agent whose worktree is made, found unchanged and removed, in a repository of SIZE files, beside git."""
    desk.configure(STUB)
    desk.define("isolation: worktree")
    desk.put("../script.toml", '[[lead]]\ntext = "done"')
    desk.tree(size)
    desk.run("sh", "-c", "git init -q && git add -A && git -c gc.auto=0 -c user.name=b -c user.email=b@b.invalid commit -qm b")
    yield "worktree", desk.time(DEPUTE, "agent", "spawn", "worker", "go", says="done")
    yield "by git", desk.time("sh", "-c", "git worktree add -q --detach ../copy && git worktree remove ../copy")


def definitions(desk, size):
    """`agent list` over SIZE definitions of 4 KiB, beside `cat`."""
    files = [f".claude/agents/a{n}.md" for n in range(size)]
    for n, file in enumerate(files):
        desk.put(file, f"---\nname: a{n}\ndescription: Does job {n} well.\ntools: Read, Grep\n---\n{(HERE / 'data.txt').read_text()}")
    yield "list", desk.time(DEPUTE, "agent", "list", says=f"a{size - 1}")
    yield "by cat", desk.time("cat", *files)


def formats(desk, model):
    with wires.serve() as url:
        for kind in wires.FORMATS:
            desk.configure(f'model = "p/{model}"\nproviders.p = {{ kind = "{kind}", base_url = "{url}/{kind}/v1", '
                           f'api_key_env = "HOME" }}\n{ROOMY}journal.enabled = false')
            yield kind, desk.time(DEPUTE, "run", "go", says="word")


def history(desk, size):
    """One agent that reads a 4 KiB file SIZE times, in each wire format."""
    return formats(desk, f"s{size}-c1")


def stream(desk, size):
    """An answer of SIZE chunks, one each millisecond, in each wire format."""
    return formats(desk, f"s0-c{size}")


CASES = {workers: 2000, depth: 200, resume: 1000, items: 10_000, status: 1000, search: 5000, worktree: 5000, definitions: 200,
         history: 100, stream: 500}

for case, size in CASES.items():
    if case.__name__ in sys.argv[2:] or len(sys.argv) == 2:
        print(f"{case.__name__}: {case.__doc__}")
        for size in size, 10 * size:
            with tempfile.TemporaryDirectory() as root:
                for name, (cpu, wall, peak) in case(Desk(root), size):
                    print(f"  {size:6} {name:17} {cpu:8.4f} s CPU {wall:7.3f} s wall {peak:7.1f} MB", flush=True)
