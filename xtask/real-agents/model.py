"""A scripted model on loopback, in the four wire formats that the real agents speak.

Each format is read into a `Conversation`, and a script turns that into a text or into calls.
"""
import itertools
import json
import sys
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

INPUT_TOKENS, OUTPUT_TOKENS = 1000, 50
_ids = itertools.count()


@dataclass
class Call:
    name: str
    # A text, for a tool that takes no JSON.
    arguments: dict | str
    namespace: str | None = None
    id: str = field(default_factory=lambda: f"call_{next(_ids)}")


@dataclass
class Conversation:
    model: str
    tools: list[str]
    # Each is ("user", text) or ("result", text).
    messages: list[tuple[str, str]]

    def said(self):
        return "\n".join(text for role, text in self.messages if role == "user")

    def results_since(self, marker):
        """The results that have come since the user last said `marker`."""
        last = max(i for i, (role, text) in enumerate(self.messages) if role == "user" and marker in text)
        return [text for role, text in self.messages[last:] if role == "result"]


def _text(content):
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content or [])


def _read_anthropic(body, _path):
    messages = []
    for message in (it for it in body["messages"] if it["role"] == "user"):
        content = message["content"]
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            is_result = block["type"] == "tool_result"
            messages.append(("result", _text(block.get("content"))) if is_result else ("user", block.get("text", "")))
    return Conversation(body["model"], [tool["name"] for tool in body.get("tools", [])], messages)


def _write_anthropic(model, text, calls):
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": 1}
    yield {"type": "message_start", "message": {"id": f"msg_{next(_ids)}", "type": "message", "role": "assistant",
                                                "model": model, "content": [], "usage": usage}}
    blocks = [({"type": "tool_use", "id": call.id, "name": call.name, "input": {}},
               {"type": "input_json_delta", "partial_json": json.dumps(call.arguments)}) for call in calls]
    blocks = blocks or [({"type": "text", "text": ""}, {"type": "text_delta", "text": text})]
    for index, (block, delta) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": {"stop_reason": "tool_use" if calls else "end_turn"},
           "usage": {"output_tokens": OUTPUT_TOKENS}}
    yield {"type": "message_stop"}


def _read_responses(body, _path):
    messages = []
    for item in body["input"]:
        if item.get("type", "").endswith("_call_output"):
            messages.append(("result", _text(item["output"])))
        elif item.get("role") == "user":
            messages.append(("user", _text(item["content"])))
    return Conversation(body["model"], [tool.get("name", tool["type"]) for tool in body.get("tools", [])], messages)


def _write_responses(_model, text, calls):
    def item_of(call):
        if isinstance(call.arguments, str):
            return {"type": "custom_tool_call", "call_id": call.id, "name": call.name, "input": call.arguments}
        return {"type": "function_call", "call_id": call.id, "name": call.name, "namespace": call.namespace,
                "arguments": json.dumps(call.arguments)}

    yield {"type": "response.created", "response": {"id": "response"}}
    if not calls:
        message = {"type": "message", "role": "assistant", "id": f"msg_{next(_ids)}", "content": []}
        yield {"type": "response.output_item.added", "item": message}
        yield {"type": "response.output_text.delta", "item_id": message["id"], "delta": text}
        yield {"type": "response.output_item.done", "item": message | {"content": [{"type": "output_text", "text": text}]}}
    yield from ({"type": "response.output_item.done", "item": item_of(call)} for call in calls)
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS, "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS}
    yield {"type": "response.completed", "response": {"id": "response", "usage": usage}}


def _read_chat(body, _path):
    roles = {"user": "user", "tool": "result"}
    messages = [(roles[it["role"]], _text(it["content"])) for it in body["messages"] if it["role"] in roles]
    return Conversation(body["model"], [tool["function"]["name"] for tool in body.get("tools", [])], messages)


def _write_chat(_model, text, calls):
    wire = [{"index": index, "id": call.id, "type": "function",
             "function": {"name": call.name, "arguments": json.dumps(call.arguments)}} for index, call in enumerate(calls)]
    delta = {"tool_calls": wire} if calls else {"content": text}
    yield {"choices": [{"index": 0, "delta": {"role": "assistant", **delta}}]}
    yield {"choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls" if calls else "stop"}],
           "usage": {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}}


def _read_gemini(body, path):
    messages = []
    for part in (part for content in body["contents"] if content.get("role") == "user" for part in content["parts"]):
        response = part.get("functionResponse", {}).get("response")
        messages.append(("result", "".join(map(str, response.values()))) if response else ("user", part.get("text", "")))
    tools = [function["name"] for tool in body.get("tools", []) for function in tool.get("functionDeclarations", [])]
    return Conversation(path.rsplit("/", 1)[1].split(":")[0], tools, messages)


def _write_gemini(_model, text, calls):
    parts = [{"functionCall": {"id": call.id, "name": call.name, "args": call.arguments}} for call in calls]
    yield {"candidates": [{"content": {"role": "model", "parts": parts or [{"text": text}]}, "finishReason": "STOP"}],
           "usageMetadata": {"promptTokenCount": INPUT_TOKENS, "candidatesTokenCount": OUTPUT_TOKENS,
                             "totalTokenCount": INPUT_TOKENS + OUTPUT_TOKENS}}


# By a part of the path.
FORMATS = {
    "/messages": (_read_anthropic, _write_anthropic),
    "/responses": (_read_responses, _write_responses),
    "/chat/completions": (_read_chat, _write_chat),
    ":streamGenerateContent": (_read_gemini, _write_gemini),
}


class Model(ThreadingHTTPServer):
    """`script` takes a `Conversation`, and gives a text or a list of `Call`s."""

    def __init__(self, script):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script, self.url = script, f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, request, address):
        # A product that is killed or cancelled hangs up.
        if not isinstance(sys.exc_info()[1], ConnectionError):
            super().handle_error(request, address)


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if "count_tokens" in self.path:
            return self._send("application/json", json.dumps({"input_tokens": len(json.dumps(body)) // 3}))
        wire = next((wire for part, wire in FORMATS.items() if part in self.path), None)
        if wire is None:
            return self.send_error(404)
        read, write = wire
        conversation = read(body, self.path)
        reply = self.server.script(conversation)
        text, calls = (reply, []) if isinstance(reply, str) else ("", reply)
        lines = [(f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"
                 for event in write(conversation.model, text, calls)]
        self._send("text/event-stream", "".join(lines) + ("data: [DONE]\n\n" if write is _write_chat else ""))

    def _send(self, kind, text):
        self.send_response(200)
        self.send_header("content-type", kind)
        self.end_headers()
        self.wfile.write(text.encode())
