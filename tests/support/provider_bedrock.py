"""A mock of Amazon Bedrock's Converse API on loopback, for the real boto3. It refuses what Bedrock is known to.

Its brain gets the request's body, and returns the reply's content blocks. `faults` strike the next requests, in order:
a name from ERRORS, the same with "stream:" before it for an error in mid-stream, "cut", or a stop reason.
"""

import json
import re
import struct
import threading
import zlib
from http.server import BaseHTTPRequestHandler
from urllib.parse import unquote

from tests.support.ports import NewHTTPServer
from tests.support.provider_cache import PromptCache, block
from tests.support.provider_rules import Refused, Request, require

ERRORS = {
    "ThrottlingException": (429, "Too many tokens, please wait before trying again."),
    "AccessDeniedException": (403, "You don't have access to the model with the specified model ID."),
    "ModelTimeoutException": (408, "The model took too long to respond."),
}


def blocks_in(body, kind):
    return [each[kind] for message in body["messages"] for each in message["content"] if kind in each]


class Bedrock(NewHTTPServer):
    def __init__(self, brain, *, faults=(), window=200_000, max_cap=64_000):
        super().__init__(Handler)
        self.brain, self.faults, self.window, self.max_cap = brain, list(faults), window, max_cap
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.refused, self.usages, self.cache = [], [], [], PromptCache()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def admit(self, request):
        body = request.body
        roles = [message["role"] for message in body["messages"]]
        require(roles == ["user", "assistant"] * (len(roles) // 2) + ["user"], "Roles must alternate.")
        calls = [call["toolUseId"] for call in blocks_in(body, "toolUse")]
        require(
            calls == [result["toolUseId"] for result in blocks_in(body, "toolResult")], "Expected toolResult blocks."
        )
        no_config = "The toolConfig field must be defined when using toolUse and toolResult content blocks."
        require("toolConfig" in body or not calls, no_config)
        require(all(text.strip() for text in blocks_in(body, "text")), "The text field in a ContentBlock is blank.")
        names = [document["name"] for document in blocks_in(body, "document")]
        require(len(names) == len(set(names)), "Messages can't contain duplicate document names.")
        too_many = f"The maximum tokens you requested exceeds the model limit of {self.max_cap}."
        require(body["inferenceConfig"]["maxTokens"] <= self.max_cap, too_many)

        parts = body.get("toolConfig", {}).get("tools", []) + body.get("system", [])
        for part in parts + [each for message in body["messages"] for each in message["content"]]:
            if "cachePoint" in part:
                require("claude" in request.model, "This model does not allow prompt caching.")
                request.blocks[-1].is_breakpoint = True
            else:
                request.blocks.append(block(part))
        require(sum(each.is_breakpoint for each in request.blocks) <= 4, "At most 4 cache points may be provided.")
        request.input_tokens = sum(each.tokens for each in request.blocks)
        require(request.input_tokens <= self.window, "Input is too long for requested model.")

    def answer(self, request, stop_reason):
        content = self.brain(request.body)
        read, written = self.cache.serve(request) if "claude" in request.model else (0, 0)
        usage = {"inputTokens": request.input_tokens - read - written, "outputTokens": len(str(content)) // 4}
        usage |= {"cacheReadInputTokens": read, "cacheWriteInputTokens": written}
        self.usages.append(usage)
        stop_reason = stop_reason or ("tool_use" if any("toolUse" in each for each in content) else "end_turn")
        return {
            "output": {"message": {"role": "assistant", "content": content}},
            "stopReason": stop_reason,
            "usage": usage,
        }


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_POST(self):
        bedrock = self.server
        model, stream = re.fullmatch(r"/model/(.+)/converse(-stream)?", self.path).groups()
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        request = Request("converse", body, {k.lower(): v for k, v in self.headers.items()}, unquote(model))
        bedrock.requests.append(request)
        try:
            bedrock.admit(request)
        except Refused as error:
            bedrock.refused.append(error.message)
            return self.refuse("ValidationException", 400, error.message)
        fault = bedrock.faults.pop(0) if bedrock.faults else ""
        if fault in ERRORS:
            return self.refuse(fault, *ERRORS[fault])
        is_broken = fault == "cut" or fault.startswith("stream:")
        reply = bedrock.answer(request, "" if is_broken else fault)
        if not stream:
            return self.send(200, json.dumps(reply).encode())
        frames = [frame({":message-type": "event", ":event-type": kind}, data) for kind, data in events_of(reply)]
        if is_broken:
            frames = frames[:2]
        if name := fault.partition("stream:")[2]:
            headers = {":message-type": "exception", ":exception-type": name[0].lower() + name[1:]}
            frames.append(frame(headers, {"message": ERRORS[name][1]}))
        return self.send(200, b"".join(frames))

    def refuse(self, name, status, message):
        self.send(status, json.dumps({"message": message}).encode(), name)

    def send(self, status, data, error=None):
        self.send_response(status)
        if error:
            self.send_header("x-amzn-ErrorType", error)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)


def events_of(reply):
    yield "messageStart", {"role": "assistant"}
    for index, each in enumerate(reply["output"]["message"]["content"]):
        at = {"contentBlockIndex": index}
        if call := each.get("toolUse"):
            yield "contentBlockStart", at | {"start": {"toolUse": {k: call[k] for k in ("toolUseId", "name")}}}
            deltas = [{"toolUse": {"input": letter}} for letter in json.dumps(call["input"])]
        elif reasoning := each.get("reasoningContent"):
            deltas = [{"reasoningContent": {k: v}} for k, v in reasoning.get("reasoningText", reasoning).items()]
        else:
            deltas = [{"text": word} for word in re.findall(r"\S+\s*", each["text"])]
        for delta in deltas:
            yield "contentBlockDelta", at | {"delta": delta}
        yield "contentBlockStop", at
    yield "messageStop", {"stopReason": reply["stopReason"]}
    yield "metadata", {"usage": reply["usage"]}


def frame(headers, data):
    """One message of AWS's binary event stream."""
    head = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in headers.items()
    )
    payload = json.dumps(data).encode()
    prelude = struct.pack(">II", len(head) + len(payload) + 16, len(head))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + head + payload
    return message + struct.pack(">I", zlib.crc32(message))
