"""Turns a Llama-architecture model in safetensors form into a GGUF file with 8-bit weights."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from surefoot.errors import UsageError
from surefoot.types import Json

# The steps of a byte-level tokenizer's pre-tokenizer, and llama.cpp's name for them.
_PRE_TOKENIZERS = {("Digits", "ByteLevel"): "smollm", ("ByteLevel",): "gpt-2"}
_DTYPES = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}


def _read(folder: Path, name: str) -> Any:
    return json.loads((folder / name).read_bytes()) if (folder / name).exists() else {}


def _pre_tokenizer(tokenizer: Json) -> str | None:
    pre = tokenizer.get("pre_tokenizer") or {}
    return _PRE_TOKENIZERS.get(tuple(step.get("type") for step in pre.get("pretokenizers", [pre])))


def check(repo: str, folder: Path) -> None:
    """Refuse, from its small files alone, a model that the conversion would get wrong."""
    config = _read(folder, "config.json")
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if config.get("model_type") != "llama":
        problem = f"its architecture is {config.get('model_type', 'unknown')}, not llama"
    elif rope.get("rope_type", rope.get("type", "default")) != "default":
        problem = "it scales its rotary embeddings"
    elif config.get("quantization_config"):
        problem = "its weights are already quantised"
    elif not _pre_tokenizer(_read(folder, "tokenizer.json")):
        problem = "its tokenizer is of another kind than SmolLM's or GPT-2's"
    else:
        return
    raise UsageError(
        f"{repo} has no GGUF file and cannot be converted here: {problem}. "
        "Name a repository with GGUF files instead; such names usually end in -GGUF."
    )


def convert(folder: Path, target: Path) -> None:
    config = _read(folder, "config.json")
    heads = config["num_attention_heads"]
    kv_heads = config.get("num_key_value_heads", heads)
    head_size = config.get("head_dim") or config["hidden_size"] // heads
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base((config.get("rope_parameters") or config).get("rope_theta", 10_000))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    _add_tokenizer(writer, folder, config)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for source, values in _tensors(folder):
        if not (name := names.get_name(source, try_suffixes=(".weight", ".bias"))) or "rot_embd" in name:
            continue
        if ".attn_q." in name or ".attn_k." in name:  # llama.cpp rotates neighbours, not the two halves of a head.
            values = values.reshape(-1, 2, head_size // 2, *values.shape[1:]).swapaxes(1, 2).reshape(values.shape)
        if values.ndim == 2 and values.shape[1] % 32 == 0:
            eight_bit = gguf.GGMLQuantizationType.Q8_0
            writer.add_tensor(name, gguf.quantize(values, eight_bit), raw_dtype=eight_bit)
        else:
            writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tokenizer(writer: gguf.GGUFWriter, folder: Path, config: Json) -> None:
    tokenizer = _read(folder, "tokenizer.json")
    tokens = [f"[UNUSED{number}]" for number in range(config["vocab_size"])]
    kinds = [gguf.TokenType.UNUSED] * len(tokens)
    for text, number in tokenizer["model"]["vocab"].items():
        tokens[number], kinds[number] = text, gguf.TokenType.NORMAL
    for added in tokenizer["added_tokens"]:
        tokens[added["id"]] = added["content"]
        kinds[added["id"]] = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(_pre_tokenizer(tokenizer) or "default")
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)  # Merges and the chat template too.


def _tensors(folder: Path) -> Iterator[tuple[str, Any]]:
    """Each tensor as 32-bit floats. A safetensors file is a length, a JSON index of that length, then the data."""
    for path in sorted(folder.glob("model*.safetensors")):
        raw = np.memmap(path, mode="r")
        start = 8 + int.from_bytes(raw[:8].tobytes(), "little")
        for name, entry in json.loads(raw[8:start].tobytes()).items():
            if name != "__metadata__":
                first, last = entry["data_offsets"]
                values = np.asarray(raw[start + first : start + last]).view(_DTYPES[entry["dtype"]])
                if entry["dtype"] == "BF16":  # The upper half of a 32-bit float; numpy has no such type.
                    values = (values.astype("<u4") << 16).view("<f4")
                yield name, values.astype(np.float32, copy=False).reshape(entry["shape"])
