"""The products as clients of `depute mcp`, each set up with the snippet that the manual gives for it."""
import re
import threading
from pathlib import Path

from desk import Desk, expect

MANUAL = Path(__file__).parents[2] / "docs/mcp.md"
# The snippets name this model.
SETTINGS = "[providers.ollama]\nkind = 'openai'\nbase_url = 'URL/v1'\n"
PROMPT = "Delegate four things."
# How long a worker waits for the other three, before they count as running one after another.
PATIENCE_SECONDS = 10


def snippet_of(product):
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", MANUAL.read_text(), re.DOTALL | re.MULTILINE)
    return next(block for block in blocks if block[1].startswith(product.snippet))


def completes_four_delegations(product):
    together, results = threading.Barrier(4), []

    def script(_desk, talk):
        if talk.model == "qwen3":
            try:
                together.wait(PATIENCE_SECONDS)
            except threading.BrokenBarrierError:
                pass
            return "FINDING-" + re.search(r"PART-(\d)", talk.said())[1]
        results[:] = talk.results_since(PROMPT)
        tasks = [{"target_agent_id": "explore", "task": f"PART-{part}"} for part in range(4)]
        return "All four are done." if results else [product.mcp("delegate_to", task) for task in tasks]

    with Desk([product], script, SETTINGS) as desk:
        variables = desk.variables[product.name]
        language, snippet = snippet_of(product)
        if language == "sh":
            desk.run(["sh", "-c", snippet], variables)
        else:
            (desk.work / "opencode.json").write_text(snippet)
        desk.run(product.headless(PROMPT), variables)
        found = sorted(re.findall(r"FINDING-\d", " ".join(results)))
        expect(f"what its model was told ({results})", found, [f"FINDING-{part}" for part in range(4)])
        expect("they ran side by side", not together.broken, True)


CASES = [completes_four_delegations]
