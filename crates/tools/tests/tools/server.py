"""An MCP server for the connector tests: on stdio, or with the argument `http` on a port that it prints.
At the path `/events` it answers with an event stream.

With the argument `new` it speaks only 2026-07-28, on stdio.
"""
import json
import os
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOOLS = ["echo", "variables", "flood", "fail", "hang", "crash", "fork", "odd.name", "x" * 70 + "1", "x" * 70 + "2"]
IS_NEW = sys.argv[1:] == ["new"]
subscriptions = []


def notify(method, **params):
    if IS_NEW:
        params["_meta"] = {"io.modelcontextprotocol/subscriptionId": subscriptions[0]}
    print(json.dumps({"jsonrpc": "2.0", "method": f"notifications/{method}", "params": params}), flush=True)


def page(cursor):
    """Three tools at a time. The last page points back at the second."""
    start = int(cursor or 0)
    tools = [{"name": name, "inputSchema": {}, "annotations": {"readOnlyHint": name == "echo"}}
             for name in TOOLS[start:start + 3]]
    return {"tools": tools, "nextCursor": str(start + 3 if start + 3 < len(TOOLS) else 3)}


def call(name, arguments):
    if name == "hang":
        return None
    if "add" in arguments:
        TOOLS.append(arguments["add"])
        notify("tools/list_changed")
    if name == "crash":
        os._exit(1)
    if name == "fork":
        subprocess.Popen(["sleep", arguments["seconds"]], start_new_session=True)
    text = {"echo": json.dumps(arguments), "variables": " ".join(os.environ), "flood": "é" * 1_000_000}.get(name, name)
    text *= arguments.get("times", 1)
    return {"content": [{"type": "text", "text": text}], "isError": name == "fail"}


def ask(params):
    """Has a question for the user, and then tells what came back."""
    if "inputResponses" in params:
        text = f"{params['inputResponses']['q']['action']} {params['requestState']}"
        return {"content": [{"type": "text", "text": text}]}
    question = {"message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}}
    requests = {"q": {"method": "elicitation/create", "params": question}}
    return {"resultType": "input_required", "inputRequests": requests, "requestState": "kept"}


def answer(message):
    method, params = message["method"], message.get("params", {})
    with open("methods", "a") as log:
        print(method, file=log)
    result = None
    if method == "server/discover" and IS_NEW:
        result = {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {"listChanged": True}}}
    elif method == "subscriptions/listen":
        subscriptions.append(message["id"])
        notify("subscriptions/acknowledged", notifications=params["notifications"])
    elif method == "tools/call" and "ask" in params["arguments"]:
        result = ask(params)
    elif method == "initialize" and not IS_NEW:
        result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                  "serverInfo": {"name": "test", "version": "1"}}
    elif method == "tools/list":
        result = page(params.get("cursor"))
    elif method == "tools/call":
        result = call(params["name"], params["arguments"])
    elif "id" in message:
        return json.dumps({"jsonrpc": "2.0", "id": message["id"], "error": {"code": -32601, "message": "unknown"}})
    if result and IS_NEW:
        result = {"resultType": "complete", "ttlMs": 3_600_000, "cacheScope": "private", **result}
    return json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}) if result else ""


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = answer(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        allowed = self.headers["Authorization"] == "Bearer depute-tools"
        self.send_response((200 if body else 202) if allowed else 401)
        is_stream = self.path == "/events" and body
        body = f"data: {body}\n\n" if is_stream else body
        self.send_header("Content-Type", "text/event-stream" if is_stream else "application/json")
        self.end_headers()
        self.wfile.write(body.encode() if allowed else b"")

    def log_message(self, *_):
        pass


if sys.argv[1:] == ["http"]:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
print("A banner that is no JSON.", flush=True)
for line in sys.stdin:
    sys.stderr.write("." * 200_000)
    if reply := answer(json.loads(line)):
        print(reply, flush=True)
