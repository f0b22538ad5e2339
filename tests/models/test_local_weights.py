"""Finding, converting and loading weights: a toy Llama on a stand-in for Hugging Face, used from fresh processes."""

import hashlib
import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from gguf.vocab import bytes_to_unicode

from surefoot.errors import UsageError
from surefoot.models import Model
from surefoot.models.providers.local.convert import convert
from surefoot.types import ModelSettings

COMMIT = "1" * 40
PLAIN = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"
WITH_TOOLS = (
    "{% for t in tools or [] %}{{ t | tojson }}{% endfor %}{% for m in messages %}{{ m.role }}: {{ m.content }}"
    "{% for c in m.tool_calls or [] %}<call>{{ c.function | tojson }}</call>{% endfor %}\n{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
)
ASK = """
import asyncio, sys
from surefoot.errors import SurefootError
from surefoot.models import Model, client_of
from surefoot.types import ModelSettings

hello = [{"role": "user", "content": "Hi"}]

async def main():
    for name in sys.argv[1:]:
        model, settings = Model("local/" + name), ModelSettings(max_tokens=3, extra={"ignore_eos": True})
        try:
            replies = await asyncio.gather(*[model.ask(hello, (), settings) for _ in "ab"])
            print([reply.usage.output_tokens for reply in replies], client_of(model).window())
        except SurefootError as error:
            print(type(error).__name__, error)

asyncio.run(main())
"""
ANSWERED = "[3, 3] 1024"


def toy(template=PLAIN, **config):
    """The files of a one-layer Llama with random weights, which can write only letters."""
    tokens = ["<end>", *bytes_to_unicode().values(), "ab"]
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 1, "num_hidden_layers": 1}
    rest = {"vocab_size": len(tokens), "max_position_embeddings": 1024, "rms_norm_eps": 1e-5, "eos_token_id": 0}
    layer = [f"self_attn.{x}_proj" for x in "qkvo"] + [f"mlp.{x}_proj" for x in ("gate", "up", "down")]
    random = np.random.default_rng(1).normal
    letters = np.array([[token.isascii() and token.isalpha()] for token in tokens])
    tensors = {f"model.layers.0.{name}": random(size=(32, 32)) for name in layer}
    tensors |= {f"model.{n}norm": np.ones(32) for n in ("", "layers.0.input_layer", "layers.0.post_attention_layer")}
    tensors["model.embed_tokens"] = random(size=(len(tokens), 32)) * letters
    index, data = {}, b""
    for name, values in tensors.items():
        start, data = len(data), data + values.astype("<f2").tobytes()
        index[f"{name}.weight"] = {"dtype": "F16", "shape": values.shape, "data_offsets": [start, len(data)]}
    header = json.dumps(index).encode()
    documents = {
        "config.json": {"model_type": "llama", **sizes, **rest, **config},
        "tokenizer_config.json": {"chat_template": template},
        "tokenizer.json": {
            "pre_tokenizer": {"type": "ByteLevel"},
            "added_tokens": [{"id": 0, "content": "<end>", "special": True}],
            "model": {"vocab": {token: number for number, token in enumerate(tokens)}, "merges": ["a b"]},
        },
    }
    files = {name: json.dumps(document).encode() for name, document in documents.items()}
    return files | {"model.safetensors": len(header).to_bytes(8, "little") + header + data}


def toy_gguf(folder, template=PLAIN):
    for name, data in toy(template).items():
        (folder / name).write_bytes(data)
    convert(folder, folder / "toy.gguf")
    return folder / "toy.gguf"


class Hub(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_GET(self):
        self.server.asked.append((self.command, self.path))
        match = re.match(r"(/api/models)?/(\w+/\w+)(/tree|/resolve/\w+/(.*))?", self.path)
        files = self.server.repos.get(match[2]) if match else None
        if files is None:
            data = b"{}"
        elif match[4]:
            data = files[match[4]]
        elif match[3]:
            listed = [{"type": "file", "path": name, "size": len(files[name]), "oid": COMMIT} for name in files]
            data = json.dumps(listed).encode()
        else:
            data = json.dumps({"id": match[2], "sha": COMMIT, "siblings": [{"rfilename": n} for n in files]}).encode()
        self.send_response(404 if files is None else 200)
        if files is None:
            self.send_header("X-Error-Code", "RepoNotFound")
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", hashlib.sha256(data).hexdigest())
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(data)

    do_HEAD = do_GET


@pytest.fixture
def hub(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.repos, server.asked, server.url = {}, [], f"http://127.0.0.1:{server.server_port}"
        folders = dict.fromkeys(["HOME", "HF_HOME", "HF_HUB_CACHE", "XDG_CACHE_HOME"], str(tmp_path))
        server.env = {**os.environ, **folders, "HF_ENDPOINT": server.url, "HF_TOKEN": ""}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def start(hub, *names, script=ASK, **env):
    command = [sys.executable, "-c", script, *names]
    return subprocess.Popen(command, env=hub.env | env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def finish(process):
    out, err = process.communicate()
    assert process.returncode == 0, err
    return out.splitlines(), err


def test_two_processes_convert_once_and_later_runs_are_silent_and_offline(hub):
    hub.repos["toy/llama"] = toy()
    outputs = [finish(process) for process in [start(hub, "toy/llama") for _ in range(2)]]
    assert [lines for lines, _ in outputs] == [[ANSWERED]] * 2
    assert sum(bool(re.search("Converting.* 100%", err)) for _, err in outputs) == 1

    hub.asked.clear()  # As the proxy too, it would hear of any request that left.
    assert finish(start(hub, "toy/llama", http_proxy=hub.url, no_proxy="", NO_PROXY="")) == ([ANSWERED], "")
    assert hub.asked == []


def test_the_right_file_is_chosen_or_the_error_says_what_to_do(hub, tmp_path):
    data = toy_gguf(tmp_path).read_bytes()
    hub.repos = {
        "toy/gguf": {"toy-Q4_K_M.gguf": data, "toy-F16.gguf": data, "toy-BF16.gguf": b"", "mmproj-F16.gguf": b""},
        "toy/bert": toy(model_type="bert"),
        "toy/scaled": toy(rope_scaling={"rope_type": "llama3"}),
        "toy/mamba": toy(model_type="granitemoehybrid", layer_types=["mamba", "attention"]),
        "toy/experts": toy(model_type="granitemoehybrid", layer_types=["attention"], num_local_experts=8),
        "toy/empty": {"README.md": b"Nothing."},
    }
    expected = {
        "toy/gguf": re.escape(ANSWERED),
        "toy/gguf:f16": re.escape(ANSWERED),
        "toy/gguf:Q2": "UsageError .*BF16, F16, Q4_K_M",
        "toy/bert": "UsageError .*architecture is bert.*GGUF",
        "toy/scaled": "UsageError .*rotary",
        "toy/mamba": "UsageError .*Mamba",
        "toy/experts": "UsageError .*experts",
        "toy/empty": "UsageError .*neither GGUF nor safetensors",
        "toy/missing": "UsageError .*no model toy/missing.*HF_TOKEN",
    }
    lines, _ = finish(start(hub, *expected))
    for line, pattern in zip(lines, expected.values(), strict=True):
        assert re.match(pattern, line)
    fetched = {path.rpartition("/")[2] for _, path in hub.asked if path.endswith((".gguf", ".safetensors"))}
    assert fetched == {"toy-Q4_K_M.gguf", "toy-F16.gguf"}


def test_a_missing_extra_gives_the_command(hub):
    [line], _ = finish(start(hub, "toy/llama", script=f"import sys; sys.modules['xllamacpp'] = None\n{ASK}"))
    assert "surefoot[local]" in line and "pip install" in line


async def test_a_bad_name_or_file_is_explained_and_can_be_put_right(tmp_path, capfd):
    hello, path = [{"role": "user", "content": "Hi"}], tmp_path / "toy.gguf"
    with pytest.raises(UsageError, match="owner/repo"):
        await Model("local/llama").ask(hello)
    with pytest.raises(UsageError, match="no model file"):
        await Model(f"local/{path}").ask(hello)
    path.write_text("not a model")
    with pytest.raises(UsageError, match="could not load"):
        await Model(f"local/{path}").ask(hello)
    reply = await Model(f"local/{toy_gguf(tmp_path)}").ask(hello, settings=ModelSettings(max_tokens=9))
    assert (reply.finish, reply.usage.output_tokens) == ("length", 9)  # It would never stop by itself.
    assert capfd.readouterr() == ("", "")


async def test_a_template_with_tools_is_given_them(tmp_path):
    model, hello = Model(f"local/{toy_gguf(tmp_path, WITH_TOOLS)}"), [{"role": "user", "content": "Hi"}]
    tool = {"name": "decompose", "description": "x" * 200, "parameters": {"type": "object", "properties": {}}}
    short = ModelSettings(max_tokens=9)
    without, offered = await model.ask(hello, (), short), await model.ask(hello, [tool], short)
    assert offered.usage.input_tokens > without.usage.input_tokens + 200
