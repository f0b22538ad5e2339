"""Finds the GGUF file that a local model's name stands for, downloading and converting it the first time."""

import re
from pathlib import Path
from urllib.parse import quote

import filelock
import huggingface_hub as hub
import platformdirs
from huggingface_hub import errors as hub_errors
from huggingface_hub.utils.tqdm import tqdm

from surefoot.errors import ProviderError, SurefootError, UsageError

_PREFERRED = ("Q4_K_M", "Q8_0")


def locate(name: str) -> Path:
    """The file for a `.gguf` path or a `repo[:quant]`. Once it has been found, no network is needed."""
    if name.lower().endswith(".gguf"):
        if not (path := Path(name).expanduser()).is_file():
            raise UsageError(f"There is no model file at {path.absolute()}. Write local/ and then a .gguf file's path.")
        return path
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*(:[\w.-]+)?", name):
        raise UsageError(f"local/ takes a Hugging Face owner/repo[:quant] or a .gguf file's path, not {name!r}.")
    stem = platformdirs.user_cache_path("surefoot", appauthor=False) / "models" / quote(name, safe="")
    converted = Path(f"{stem}.gguf")
    note = Path(f"{stem}.path")  # For a model that came as GGUF: where that is in Hugging Face's own cache.
    try:
        if not converted.is_file() and not _noted(note):
            stem.parent.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(f"{stem}.lock"):
                if not converted.is_file() and not _noted(note):  # Else another process did it while we waited.
                    _fetch(name, converted, note)
    except SurefootError:
        raise
    except (hub_errors.RepositoryNotFoundError, hub_errors.HFValidationError) as error:
        raise UsageError(
            f"Hugging Face has no model {name} that you may read. Check the name; "
            "for a private or gated model, accept its terms and set HF_TOKEN."
        ) from error
    except Exception as error:  # The network, the disk and the files themselves can each fail in many ways.
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise ProviderError(
            f"Could not fetch {name} from Hugging Face ({cause}). Check the name, the connection and free disk space."
        ) from error
    return _noted(note) or converted


def _noted(note: Path) -> Path | None:
    """The file that the note names, if both exist."""
    if not note.is_file():
        return None
    path = Path(note.read_text("utf-8"))
    return path if path.is_file() else None


def _fetch(name: str, converted: Path, note: Path) -> None:
    """Download the model. Write `note` if it has GGUF files, and `converted` if it has only safetensors."""
    repo, _, quant = name.partition(":")
    files = hub.list_repo_files(repo)
    if ggufs := [file for file in files if file.endswith(".gguf") and "mmproj" not in file.lower()]:
        parts = [hub.hf_hub_download(repo, file) for file in _choose(repo, ggufs, quant)]
        note.write_text(parts[0], "utf-8")
        return
    if not (tensors := [file for file in files if re.fullmatch(r"model[\w-]*\.safetensors", file)]):
        raise UsageError(f"{repo} has neither GGUF nor safetensors weights. Name a repository with GGUF files.")
    if quant.upper() not in ("", "Q8_0"):
        raise UsageError(f"{repo} has no GGUF files, and is converted only to Q8_0. Leave out ':{quant}'.")

    from surefoot.models.providers.local import convert

    folder = Path(hub.snapshot_download(repo, allow_patterns=["config.json", "tokenizer*.json", "chat_template.*"]))
    convert.check(repo, folder)
    size = sum(Path(hub.hf_hub_download(repo, file, revision=folder.name)).stat().st_size for file in tensors)
    partial = converted.with_suffix(".partial")
    try:
        # Hugging Face's own kind of bar, so that HF_HUB_DISABLE_PROGRESS_BARS hides this one too.
        bar = tqdm(desc="Converting, once", total=size, unit="B", unit_scale=True)  # type: ignore[no-untyped-call]
        with bar:
            convert.convert(folder, partial, bar.update)
        partial.replace(converted)
    finally:
        partial.unlink(missing_ok=True)


def _choose(repo: str, files: list[str], quant: str) -> list[str]:
    """The file with this quantisation, or all its parts in order."""
    models: dict[str, list[str]] = {}
    for file in sorted(files):
        models.setdefault(re.sub(r"(-\d{5}-of-\d{5})?\.gguf$", "", file), []).append(file)
    for wanted in [quant] if quant else _PREFERRED:
        if matches := [model for model in models if re.search(rf"(?i)(^|[-._/]){re.escape(wanted)}$", model)]:
            return models[min(matches, key=len)]
    if len(models) == 1 and not quant:
        return sorted(files)
    choices = ", ".join(sorted({re.split(r"[-./]", model)[-1] for model in models}))
    raise UsageError(f"Choose one of the files of {repo} by writing local/{repo}:QUANT, with one of: {choices}.")
