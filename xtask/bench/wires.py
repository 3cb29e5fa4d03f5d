"""A model server on loopback that says the same in each of the four wire formats.

The model `s<S>-c<C>` calls `read_file` S times, and then streams an answer in C chunks, one each millisecond. It serves
one agent at a time, and counts that agent's steps.
"""
import contextlib, json, re, threading, time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ARGUMENTS = {"path": "data.txt"}


def openai(call, words, tokens):
    def chunk(delta, finish=None):
        return {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m",
                "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}
    if call:
        function = {"name": "read_file", "arguments": json.dumps(ARGUMENTS)}
        yield chunk({"tool_calls": [{"index": 0, "id": call, "type": "function", "function": function}]})
    yield from (chunk({"content": word}) for word in words)
    yield {**chunk({}, "stop"), "usage": {"prompt_tokens": tokens, "completion_tokens": 9}}
    yield "[DONE]"


def openai_responses(call, words, tokens):
    place = {"item_id": "m", "output_index": 0, "content_index": 0}
    yield from ({"type": "response.output_text.delta", **place, "delta": word} for word in words)
    item = {"type": "message", "id": "m", "role": "assistant", "content": [{"type": "output_text", "text": "".join(words)}]}
    if call:
        item = {"type": "function_call", "call_id": call, "name": "read_file", "arguments": json.dumps(ARGUMENTS)}
    yield {"type": "response.output_item.done", "output_index": 0, "item": item}
    usage = {"input_tokens": tokens, "output_tokens": 9}
    yield {"type": "response.completed", "response": {"status": "completed", "output": [item], "usage": usage}}


def anthropic(call, words, tokens):
    yield {"type": "message_start", "message": {"usage": {"input_tokens": tokens, "output_tokens": 0}}}
    block = {"type": "tool_use", "id": call, "name": "read_file"} if call else {"type": "text", "text": ""}
    yield {"type": "content_block_start", "index": 0, "content_block": block}
    deltas = [{"type": "input_json_delta", "partial_json": json.dumps(ARGUMENTS)}] if call else []
    deltas += [{"type": "text_delta", "text": word} for word in words]
    yield from ({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas)
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 9}}
    yield {"type": "message_stop"}


def gemini(call, words, tokens):
    def chunk(part, **more):
        return {"candidates": [{"content": {"role": "model", "parts": [part]}, **more}], "modelVersion": "m",
                "usageMetadata": {"promptTokenCount": tokens, "candidatesTokenCount": 9}}
    yield from (chunk({"text": word}) for word in words)
    yield chunk({"functionCall": {"name": "read_file", "args": ARGUMENTS}} if call else {"text": ""}, finishReason="STOP")


FORMATS = {format.__name__: format for format in (openai, openai_responses, anthropic, gemini)}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        steps, chunks = map(int, re.search(rb"s(\d+)-c(\d+)", self.path.encode() + body).groups())
        self.server.step = (self.server.step + 1) % (steps + 1)
        call = self.server.step and f"call_{self.server.step}"
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for event in FORMATS[self.path.split("/")[1]](call, [] if call else [" word"] * chunks, len(body) // 4):
            data = f"data: {event if isinstance(event, str) else json.dumps(event, separators=(',', ':'))}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
            time.sleep(0 if call else 0.001)
        self.wfile.write(b"0\r\n\r\n")


@contextlib.contextmanager
def serve():
    """Yields the address under which `/KIND/v1` speaks the format KIND."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.step = 0
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
