"""An MCP server: `old` or `new` on stdio, or `http` behind OAuth on a port that it prints.

`https` is the same on TLS, with the certificate and the key that follow it.
"""
import base64
import json
import os
import ssl
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

KIND, TOOLS = sys.argv[1], ["look", "fail"]
HELLO = {"capabilities": {"tools": {}}}
GRANT = {"scope": ""}


def answer(message, key):
    method, reply = message["method"], {"error": {"code": -32601, "message": "unknown"}}
    if method == "initialize" and KIND == "old":
        reply = {"result": {**HELLO, "protocolVersion": "2025-11-25", "serverInfo": {"name": "s", "version": "1"}}}
    elif method == "server/discover" and KIND != "old":
        reply = {"result": {**HELLO, "supportedVersions": ["2026-07-28"]}}
    elif method == "tools/list":
        tools = [{"name": name, "inputSchema": {}, "annotations": {"readOnlyHint": True}} for name in TOOLS]
        reply = {"result": {"tools": tools}}
    elif method == "tools/call":
        text = f"{message['params']['name']} with {key}"
        reply = {"result": {"content": [{"type": "text", "text": text}], "structuredContent": {"rows": ["ROW"]}}}
        if message["params"]["name"] == "fail":
            reply["result"].update(isError=True, structuredContent={"refused": key})
    if "result" in reply and KIND != "old":
        reply["result"].update(resultType="complete", ttlMs=0, cacheScope="private")
    return {"jsonrpc": "2.0", "id": message["id"], **reply}


class Handler(BaseHTTPRequestHandler):
    def send(self, status, body=None, headers=()):
        self.send_response(status)
        body = json.dumps(body).encode()
        for name, value in [("Content-Type", "application/json"), ("Content-Length", len(body)), *headers]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        path, _, query = self.path.partition("?")
        if path == "/resource":
            self.send(200, {"resource": BASE + "/mcp", "authorization_servers": [BASE]})
        elif path == "/.well-known/oauth-authorization-server":
            endpoints = {f"{name}_endpoint": f"{BASE}/{name}" for name in ["authorization", "token", "registration"]}
            self.send(200, {"issuer": BASE, "code_challenge_methods_supported": ["S256"], **endpoints})
        elif path == "/authorization":
            asked = parse_qs(query)
            GRANT["scope"] = asked.get("scope", [""])[0]
            self.send(302, headers=[("Location", f"{asked['redirect_uri'][0]}?code=c&state={asked['state'][0]}")])
        else:
            self.send(404)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        if self.path == "/registration":
            self.send(201, {**json.loads(body), "client_id": "id", "client_secret": "secret"})
        elif self.path == "/token":
            # Only a renewed token works, and a renewal needs the client's secret.
            is_renewal = "refresh_token" in body and self.headers["Authorization"]
            GRANT["client"] = base64.b64decode(self.headers.get("Authorization", "")[len("Basic "):]).decode()
            tokens = {"access_token": "renewed" if is_renewal else "old", "refresh_token": "r"}
            self.send(200, {**tokens, "token_type": "Bearer", "scope": GRANT["scope"]})
        elif self.path != "/mcp":
            self.send(404, f"no place for {self.headers['X-Key']}")
        elif self.headers["Authorization"] == "Bearer renewed" or self.headers["X-Key"]:
            key = self.headers["X-Key"] or f"{self.headers['Authorization']} of {GRANT['client']} for {GRANT['scope']}."
            self.send(200, answer(json.loads(body), key))
        else:
            self.send(401, headers=[("WWW-Authenticate", f'Bearer resource_metadata="{BASE}/resource"')])

    def log_message(self, *_):
        pass


if KIND in ["http", "https"]:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    if KIND == "https":
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*sys.argv[2:])
        server.socket = context.wrap_socket(server.socket, server_side=True)
    BASE = f"{KIND}://127.0.0.1:{server.server_port}"
    print(BASE, flush=True)
    server.serve_forever()
for request in map(json.loads, sys.stdin):
    if "id" in request:
        print(json.dumps(answer(request, os.environ.get("KEY"))), flush=True)
