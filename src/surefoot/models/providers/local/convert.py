"""Turns a Llama or a dense Granite model in safetensors form into a GGUF file with 8-bit weights."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

from surefoot.errors import UsageError
from surefoot.types import Json

Tensor = NDArray[np.float32]

# Hugging Face's name for each architecture, and llama.cpp's. A "hybrid" Granite may have only attention layers.
_ARCHITECTURES = {"llama": "llama", "granite": "granite", "granitemoehybrid": "granite"}
# How a byte-level tokenizer first splits text (each step's pattern, or else its type), and llama.cpp's name for that.
_GPT_4_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_PRE_TOKENIZERS = {("Digits", "ByteLevel"): "smollm", ("ByteLevel",): "gpt-2", (_GPT_4_PATTERN, "ByteLevel"): "dbrx"}
_DTYPES = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}
_ROWS_AT_ONCE = 4096  # Quantising makes several copies, which for a whole embedding table would take gigabytes.


def check(repo: str, folder: Path) -> None:
    """Raise UsageError for a model that the conversion would get wrong. Only its small files need be there."""
    if problem := _problem(_read_json(folder / "config.json"), _read_json(folder / "tokenizer.json")):
        raise UsageError(
            f"{repo} has no GGUF file and cannot be converted here: {problem}. "
            "Name a repository with GGUF files instead; such names usually end in -GGUF."
        )


def _problem(config: Json, tokenizer: Json) -> str | None:
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if config.get("model_type") not in _ARCHITECTURES:
        return f"its architecture is {config.get('model_type', 'unknown')}, not llama or granite"
    if config.get("num_local_experts"):
        return "it is a mixture of experts"
    if config["model_type"] == "granitemoehybrid" and set(config.get("layer_types") or ()) != {"attention"}:
        return "it has Mamba layers"
    if config.get("position_embedding_type", "rope") != "rope":
        return "it has no rotary embeddings"
    if rope.get("rope_type", rope.get("type", "default")) != "default":
        return "it scales its rotary embeddings"
    if config.get("quantization_config"):
        return "its weights are already quantised"
    if not _pre_tokenizer(tokenizer):
        return "its tokenizer is of another kind than Granite's, SmolLM's or GPT-2's"
    return None


def convert(folder: Path, target: Path, on_progress: Callable[[int], object] = lambda size: None) -> None:
    """Write the model in `folder` to `target`. `on_progress` gets the size in bytes of each tensor that was read."""
    config = _read_json(folder / "config.json")
    head_size = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    writer = gguf.GGUFWriter(target, _ARCHITECTURES[config["model_type"]])
    _add_sizes(writer, config, head_size)
    _add_tokenizer(writer, folder, config)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for source, values in _as_llama(_tensors(folder, on_progress)):
        name = names.get_name(source, try_suffixes=(".weight", ".bias"))
        if not name or "rot_embd" in name:
            continue
        if ".attn_q." in name or ".attn_k." in name:  # llama.cpp rotates neighbours, not the two halves of a head.
            values = values.reshape(-1, 2, head_size // 2, *values.shape[1:]).swapaxes(1, 2).reshape(values.shape)
        _add_tensor(writer, name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _read_json(path: Path) -> Json:
    return dict(json.loads(path.read_bytes())) if path.exists() else {}


def _pre_tokenizer(tokenizer: Json) -> str | None:
    pre_tokenizer = tokenizer.get("pre_tokenizer") or {}
    steps = pre_tokenizer.get("pretokenizers", [pre_tokenizer])
    if tokenizer.get("model", {}).get("ignore_merges"):  # Llama 3 splits as Granite does, but then merges otherwise.
        return None
    return _PRE_TOKENIZERS.get(tuple(step.get("pattern", {}).get("Regex") or step.get("type") for step in steps))


def _add_sizes(writer: gguf.GGUFWriter, config: Json, head_size: int) -> None:
    heads = config["num_attention_heads"]
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config.get("shared_intermediate_size") or config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config.get("num_key_value_heads") or heads)
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base((config.get("rope_parameters") or config).get("rope_theta", 10_000))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    if writer.arch == "granite":
        writer.add_attention_scale(config["attention_multiplier"])
        writer.add_embedding_scale(config["embedding_multiplier"])
        writer.add_residual_scale(config["residual_multiplier"])
        writer.add_logit_scale(config["logits_scaling"])


def _add_tokenizer(writer: gguf.GGUFWriter, folder: Path, config: Json) -> None:
    tokenizer = _read_json(folder / "tokenizer.json")
    tokens = [f"[UNUSED{number}]" for number in range(config["vocab_size"])]
    kinds = [gguf.TokenType.UNUSED] * len(tokens)
    for text, number in tokenizer["model"]["vocab"].items():
        tokens[number] = text
        kinds[number] = gguf.TokenType.NORMAL
    for added in tokenizer["added_tokens"]:
        tokens[added["id"]] = added["content"]
        kinds[added["id"]] = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(_pre_tokenizer(tokenizer) or "default")
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)  # Merges and the chat template too.


def _add_tensor(writer: gguf.GGUFWriter, name: str, values: Tensor) -> None:
    if values.ndim != 2 or values.shape[1] % 32:  # Q8_0 works on rows, in blocks of 32 values.
        writer.add_tensor(name, values)
        return
    eight_bit = gguf.GGMLQuantizationType.Q8_0
    starts = range(0, len(values), _ROWS_AT_ONCE)
    pieces = [gguf.quantize(values[start : start + _ROWS_AT_ONCE], eight_bit) for start in starts]
    writer.add_tensor(name, np.concatenate(pieces), raw_dtype=eight_bit)


def _as_llama(tensors: Iterator[tuple[str, Tensor]]) -> Iterator[tuple[str, Tensor]]:
    """The tensors under Llama's names. Granite 4 keeps two matrices of each feed-forward layer in one tensor."""
    for name, values in tensors:
        if "shared_mlp.input_linear" in name:
            gate, up = np.split(values, 2)
            yield name.replace("shared_mlp.input_linear", "mlp.gate_proj"), gate
            yield name.replace("shared_mlp.input_linear", "mlp.up_proj"), up
        else:
            yield name.replace("shared_mlp.output_linear", "mlp.down_proj"), values


def _tensors(folder: Path, on_progress: Callable[[int], object]) -> Iterator[tuple[str, Tensor]]:
    """Each tensor as 32-bit floats. A safetensors file is a length, a JSON index of that length, then the data."""
    for path in sorted(folder.glob("model*.safetensors")):
        raw = np.memmap(path, mode="r")
        data_start = 8 + int.from_bytes(raw[:8].tobytes(), "little")
        index = json.loads(raw[8:data_start].tobytes())
        index.pop("__metadata__", None)
        on_progress(data_start)
        for name, entry in index.items():
            start, end = entry["data_offsets"]
            values = np.asarray(raw[data_start + start : data_start + end]).view(_DTYPES[entry["dtype"]])
            if entry["dtype"] == "BF16":  # The upper half of a 32-bit float. numpy has no such type.
                values = np.left_shift(values, 16, dtype="<u4").view("<f4")
            yield name, values.astype(np.float32, copy=False).reshape(entry["shape"])
            on_progress(end - start)
