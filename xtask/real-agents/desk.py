"""A fresh home folder and a small repository with a failing test, in which `depute` and the agents are run."""
import json
import os
import subprocess
import tempfile
from pathlib import Path

from model import Model

TEST = "from answer import ANSWER\nassert ANSWER == 42, f'WRONG-ANSWER {ANSWER}'\n"
CHECK = "python3 -B test.py"
TIMEOUT_SECONDS = 300


def expect(what, found, wanted):
    if found != wanted:
        raise AssertionError(f"{what}: found {found!r}, and not {wanted!r}")


class Desk:
    """Its model follows `script`. Each of `products` is set up as an external agent by its name alone."""

    def __init__(self, products, script, settings=""):
        self._root = tempfile.TemporaryDirectory(prefix="depute-")
        self.home = Path(self._root.name).resolve() / "home"
        # As on a real machine, the project is in the home folder, which the sandbox hides.
        self.work = self.home / "project"
        self.work.mkdir(parents=True)
        # Products also ask for titles and the like, in requests with no tools.
        self.model = Model(lambda talk: script(self, talk) if talk.tools else "A title")
        self.environment = {"PATH": os.environ["PATH"], "HOME": str(self.home)}

        settings = settings.replace("URL", self.model.url)
        self.variables = {product.name: product.set_up(self.home, self.model.url) for product in products}
        for name, variables in self.variables.items():
            settings += f"\n[external.{name}.env]\n" + "".join(f"{key} = '{value}'\n" for key, value in variables.items())
        (self.home / ".local/share/depute").mkdir(parents=True)
        (self.home / ".local/share/depute/config.toml").write_text(settings)

        (self.work / "test.py").write_text(TEST)
        self.run(["sh", "-c", "git init -q && git add . && git -c user.name=T -c user.email=t@example.com commit -qm Test"])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.model.shutdown()
        self._root.cleanup()

    def start(self, words, variables=None):
        return subprocess.Popen(words, cwd=self.work, env=self.environment | (variables or {}), text=True,
                                stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE)

    def run(self, words, variables=None):
        """Gives the command's output, if it succeeds."""
        with self.start(words, variables) as process:
            try:
                output, errors = process.communicate(timeout=TIMEOUT_SECONDS)
            finally:
                process.kill()
        if process.returncode:
            raise AssertionError(f"`{' '.join(words)}` ended with {process.returncode}\n{output}\n{errors[-3000:]}")
        return output

    def depute(self, *words):
        return json.loads(self.run(["depute", "--json", *words]))

    def changes(self):
        return self.run(["git", "status", "--porcelain"]).splitlines()
