"""What differs between the four products: how each is pointed at the scripted model, and what it calls its tools."""
import json
from dataclasses import dataclass
from typing import Callable

from model import Call

KEY = "dummy-key"


@dataclass
class Product:
    name: str
    # Writes its settings into a home folder, for a model at this address, and gives the variables that it needs.
    set_up: Callable
    # The calls that write a new file, and that run a command.
    write: Callable
    run: Callable
    reports_cost: bool
    # Whether it asks before a command, in the mode that Depute picks.
    asks: bool
    # The command line that gives it one prompt, and the call of a tool of the MCP server `depute`.
    headless: Callable
    mcp: Callable
    # How the manual's snippet for it begins.
    snippet: str


def _put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def _claude(home, url):
    # Depute's denials must outrank this.
    _put(home / ".claude/settings.json", json.dumps({"permissions": {"allow": ["Bash(mkdir:*)"]}}))
    return {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": url, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}


def _codex(home, url):
    _put(home / ".codex/config.toml", f'model = "gpt-5.5"\nmodel_provider = "scripted"\n[model_providers.scripted]\n'
                                      f'name = "scripted"\nbase_url = "{url}/v1"\nenv_key = "SCRIPTED_KEY"\n')
    return {"SCRIPTED_KEY": KEY}


def _opencode(home, url):
    # It reports a cost only for a model whose window it knows.
    model = {"cost": {"input": 1, "output": 1}, "limit": {"context": 200_000, "output": 8000}}
    provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": f"{url}/v1", "apiKey": KEY}, "models": {"m": model}}
    _put(home / ".config/opencode/opencode.json", json.dumps({"model": "scripted/m", "provider": {"scripted": provider}}))
    return {"OPENCODE_DISABLE_MODELS_FETCH": "1"}


def _gemini(home, url):
    _put(home / ".gemini/settings.json", json.dumps({"security": {"auth": {"selectedType": "gemini-api-key"}}}))
    return {"GEMINI_API_KEY": KEY, "GOOGLE_GEMINI_BASE_URL": url, "GEMINI_MODEL": "gemini-2.5-pro"}


def _patch(path, text):
    lines = "".join(f"+{line}\n" for line in text.splitlines())
    return Call("apply_patch", f"*** Begin Patch\n*** Add File: {path}\n{lines}*** End Patch\n")


PRODUCTS = [
    Product("claude", _claude,
            write=lambda path, text: Call("Write", {"file_path": path, "content": text}),
            run=lambda line: Call("Bash", {"command": line}),
            reports_cost=True, asks=True,
            headless=lambda prompt: ["claude", "-p", prompt, "--allowedTools", "mcp__depute"],
            mcp=lambda tool, arguments: Call(f"mcp__depute__{tool}", arguments),
            snippet="claude mcp add"),
    Product("codex", _codex,
            write=_patch,
            run=lambda line: Call("exec_command", {"cmd": line}),
            reports_cost=False, asks=False,
            headless=lambda prompt: ["codex", "exec", prompt],
            mcp=lambda tool, arguments: Call(tool, arguments, namespace="mcp__depute"),
            snippet="codex mcp add"),
    Product("opencode", _opencode,
            write=lambda path, text: Call("write", {"filePath": path, "content": text}),
            run=lambda line: Call("bash", {"command": line, "description": "Runs a command"}),
            reports_cost=True, asks=True,
            headless=lambda prompt: ["opencode", "run", prompt],
            mcp=lambda tool, arguments: Call(f"depute_{tool}", arguments),
            snippet='{\n  "mcp"'),
    Product("gemini", _gemini,
            write=lambda path, text: Call("write_file", {"file_path": path, "content": text}),
            run=lambda line: Call("run_shell_command", {"command": line}),
            reports_cost=False, asks=True,
            headless=lambda prompt: ["env", "GEMINI_CLI_TRUST_WORKSPACE=true", "gemini", "--prompt", prompt],
            mcp=lambda tool, arguments: Call(f"mcp_depute_{tool}", arguments),
            snippet="gemini mcp add"),
]
