"""A loopback server that sends exactly the bytes that it is given, and small replies in each protocol."""

import asyncio
import json
import re
from dataclasses import dataclass, field

from surefoot.models import Model
from tests.support.ports import new_listener

PROVIDERS = ["openai", "openai-responses", "anthropic", "gemini"]
HELLO = [{"role": "user", "content": "Hello"}]
KEY = "key-for-the-tests"
SSE = "text/event-stream"


@dataclass
class Answer:
    body: object = b""  # Bytes, text, JSON, or a tuple of pieces to send one by one; a number there is a pause.
    status: int = 200
    content_type: str = "application/json"
    headers: dict = field(default_factory=dict)
    then: str = "end"  # Or "drop", or "stall".


@dataclass
class Seen:
    target: str
    headers: dict
    raw: bytes

    @property
    def body(self):
        return json.loads(self.raw)


class Server:
    """Sends its answers in order, and the last one from then on."""

    def __init__(self, ssl=None):
        self.answers, self.seen, self.connections = [], [], 0
        self._ssl, self._tasks = ssl, set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, sock=new_listener(), ssl=self._ssl, backlog=2048)
        self.url = f"http{'s' if self._ssl else ''}://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def model(self, id, *answers, **options):
        self.answers = [a if isinstance(a, Answer) else Answer(a) for a in answers]
        names = {"openai": "gpt-4o", "openai-responses": "gpt-5.2", "anthropic": "claude-sonnet-4-6"}
        id = id if "/" in id else f"{id}/{names.get(id, 'gemini-3.5-flash' if id == 'gemini' else 'some-model')}"
        return Model(id, **{"base_url": self.url, "api_key": KEY, **options})

    async def _serve(self, reader, writer):
        self._tasks.add(asyncio.current_task())
        self.connections += 1
        try:
            while True:
                first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
                headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
                raw = await reader.readexactly(int(headers.get("content-length", 0)))
                self.seen.append(Seen(first.split()[1], headers, raw))
                answer = self.answers.pop(0) if len(self.answers) > 1 else self.answers[0]
                await self._send(answer, writer)
                if answer.then == "drop":
                    break
                if answer.then == "stall":
                    await reader.read()
        except (asyncio.IncompleteReadError, OSError, asyncio.CancelledError):
            pass
        finally:
            writer.close()

    async def _send(self, answer, writer):
        if not answer.status:
            return
        headers = {"Content-Type": answer.content_type, "Transfer-Encoding": "chunked", **answer.headers}
        writer.write(
            f"HTTP/1.1 {answer.status} X\r\n{''.join(f'{k}: {v}{CRLF}' for k, v in headers.items())}\r\n".encode()
        )
        for piece in answer.body if isinstance(answer.body, tuple) else (answer.body,):
            if isinstance(piece, float):
                await asyncio.sleep(piece)
            elif piece:
                piece = json.dumps(piece) if isinstance(piece, dict | list) else piece
                piece = piece.encode() if isinstance(piece, str) else piece
                writer.write(b"%x\r\n%b\r\n" % (len(piece), piece))
                await writer.drain()
                for _ in range(4):  # Let the client read this piece by itself.
                    await asyncio.sleep(0)
        if answer.then == "end":
            writer.write(b"0\r\n\r\n")


CRLF = "\r\n"


def sse(*events, **options):
    pieces = (f"data: {e if isinstance(e, str) else json.dumps(e, ensure_ascii=False)}\n\n" for e in events)
    return Answer(tuple(pieces), content_type=SSE, **options)


def split(data, random, pieces=25):
    cuts = sorted({0, len(data), *(random.randrange(len(data)) for _ in range(pieces))})
    return tuple(data[start:end] for start, end in zip(cuts, cuts[1:], strict=False))  # noqa: RUF007


def whole(provider, text="Hi", calls=(), cut=False):
    """A reply of 30 input tokens, 20 of them cached, and 7 output tokens. A call is (id, name, arguments)."""
    if provider == "anthropic":
        blocks = [{"type": "text", "text": text}]
        blocks += [{"type": "tool_use", "id": i, "name": n, "input": a} for i, n, a in calls]
        usage = {"input_tokens": 10, "cache_read_input_tokens": 20, "output_tokens": 7}
        return {"content": blocks, "stop_reason": "max_tokens" if cut else "end_turn", "usage": usage}
    if provider == "gemini":
        parts = [{"text": text}, *({"functionCall": {"id": i, "name": n, "args": a}} for i, n, a in calls)]
        usage = {"promptTokenCount": 30, "cachedContentTokenCount": 20}
        usage |= {"candidatesTokenCount": 4, "thoughtsTokenCount": 3}
        candidate = {"content": {"role": "model", "parts": parts}, "finishReason": "MAX_TOKENS" if cut else "STOP"}
        return {"candidates": [candidate], "usageMetadata": usage}
    calls = [(i, {"name": n, "arguments": a if isinstance(a, str) else json.dumps(a)}) for i, n, a in calls]
    if provider == "openai-responses":
        output = [{"type": "message", "id": "msg_1", "content": [{"type": "output_text", "text": text}]}]
        output += [{"type": "function_call", "id": f"fc_{i}", "call_id": i, **function} for i, function in calls]
        usage = {"input_tokens": 30, "input_tokens_details": {"cached_tokens": 20}, "output_tokens": 7}
        return {"status": "incomplete" if cut else "completed", "output": output, "usage": usage}
    message = {"role": "assistant", "content": text, "tool_calls": [{"id": i, "function": f} for i, f in calls]}
    usage = {"prompt_tokens": 30, "prompt_tokens_details": {"cached_tokens": 20}, "completion_tokens": 7}
    return {"choices": [{"message": message, "finish_reason": "length" if cut else "stop"}], "usage": usage}


def events(provider, text="Hi", calls=(), cut=False):
    """The same reply as the events of a stream, with its text word by word."""
    reply, words = whole(provider, text, calls, cut), re.findall(r"\S+\s*", text)
    if provider == "anthropic":
        out = [{"type": "message_start", "message": {"usage": {**reply["usage"], "output_tokens": 1}}}]
        for index, block in enumerate(reply["content"]):
            if block["type"] == "text":
                start, deltas = {**block, "text": ""}, [{"type": "text_delta", "text": word} for word in words]
            else:
                start = {**block, "input": {}}
                deltas = [{"type": "input_json_delta", "partial_json": c} for c in json.dumps(block["input"])]
            out.append({"type": "content_block_start", "index": index, "content_block": start})
            out += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        end = {"type": "message_delta", "delta": {"stop_reason": reply["stop_reason"]}, "usage": {"output_tokens": 7}}
        return [*out, end, {"type": "message_stop"}]
    if provider == "gemini":
        del reply["candidates"][0]["content"]["parts"][0]
        return [*({"candidates": [{"content": {"parts": [{"text": word}]}}]} for word in words), reply]
    if provider == "openai-responses":
        out = [{"type": "response.output_text.delta", "delta": word} for word in words]
        out += [{"type": "response.output_item.done", "item": item} for item in reply["output"]]
        return [*out, {"type": f"response.{reply['status']}", "response": reply}]
    choice, deltas = reply["choices"][0], [{"role": "assistant"}, *({"content": word} for word in words)]
    for index, call in enumerate(choice["message"]["tool_calls"]):
        deltas.append(
            {"tool_calls": [{"index": index, "id": call["id"], "function": {"name": call["function"]["name"]}}]}
        )
        deltas += [
            {"tool_calls": [{"index": index, "function": {"arguments": c}}]} for c in call["function"]["arguments"]
        ]
    end = {"choices": [{"delta": {}, "finish_reason": choice["finish_reason"]}]}
    return [*(chunk(**delta) for delta in deltas), end, {"choices": [], "usage": reply["usage"]}, "[DONE]"]


def chunk(**delta):
    return {"choices": [{"index": 0, "delta": delta}]}
