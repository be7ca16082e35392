"""Finding a model's files on the Hugging Face Hub, and explaining why that failed."""

import json
from collections.abc import Callable, Iterator, Sequence
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import TypeVar

from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

from arithlens.errors import ArithlensError
from arithlens.models.names import BASE_MODELS, SHORT_NAMES

Loaded = TypeVar("Loaded")

_LOG_IN = "run `hf auth login`, or set HF_TOKEN"
WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin")
TOKENIZER = ("tokenizer.json", "tokenizer.model", "vocab.json")
_NETWORK = (errors.HTTPError, errors.LocalEntryNotFoundError, ConnectionError, TimeoutError)
_ANSWERS = (
    errors.RepositoryNotFoundError,
    errors.RevisionNotFoundError,
    errors.RemoteEntryNotFoundError,
)


def resolve_commit(repo: str, revision: str | None) -> str:
    """The commit that `revision` names now, so that every later file comes from the same one."""
    try:
        config = fetch(partial(hf_hub_download, repo, "config.json", revision=revision))
    except (OSError, errors.HFValidationError, errors.EntryNotFoundError, errors.HTTPError) as e:
        raise explain(repo, revision, e) from e
    return Path(config).parent.name


def fetch(load: Callable[..., Loaded]) -> Loaded:
    """`load()`, or the same from the cache alone if the network fails.

    The Hub's client does that for most failures, but not when a proxy refuses it.
    """
    try:
        return load()
    except Exception as error:
        if not _is_of_the_network(error):
            raise
        try:
            return load(local_files_only=True)
        except Exception:
            raise error from error.__cause__


def unreachable(
    repo: str, revision: str | None, error: BaseException | None, needed: Sequence[str] = ()
) -> ArithlensError | None:
    """The message to give if the network is why `repo` lacks one of the files in `needed`."""
    is_offline = _is_of_the_network(error)
    if not is_offline and not (revision and _went_unanswered(repo, revision, needed)):
        return None
    at = f" at revision {revision!r}" if revision else ""
    return ArithlensError(
        f"Model {repo}{at} is not fully downloaded, and the Hugging Face Hub could not be reached "
        f"or refused it. Check the name and your network connection, and that HF_HUB_OFFLINE is "
        f"not set, then try again. If it is gated, {_LOG_IN}."
    )


def explain(
    repo: str, revision: str | None, error: BaseException, needed: Sequence[str] = ()
) -> ArithlensError:
    if _caused_by(error, errors.GatedRepoError):
        return ArithlensError(
            f"{repo} is a gated model. Accept its licence at https://huggingface.co/{repo}, "
            f"then log in: {_LOG_IN}."
        )
    if _caused_by(error, errors.RevisionNotFoundError):
        return ArithlensError(f"{repo} has no revision {revision!r}. Check --revision.")
    if _caused_by(error, errors.RepositoryNotFoundError, errors.HFValidationError):
        return unknown_model(repo)
    return unreachable(repo, revision, error, needed) or ArithlensError(
        f"{repo} is incomplete or not a language model: {error}"
    )


def unknown_model(name: str) -> ArithlensError:
    close = get_close_matches(name.lower(), SHORT_NAMES, n=1)
    hint = f"Did you mean {close[0]}?" if close else f"Short names: {', '.join(BASE_MODELS)}, tiny."
    return ArithlensError(
        f"Unknown model {name!r}: it is not a short name, a folder or a model on the Hugging Face "
        f"Hub. {hint} For a private model, {_LOG_IN}."
    )


def needs_remote_code(name: str) -> ArithlensError:
    return ArithlensError(
        f"{name} runs Python code of its own. Read that code, then pass --trust-remote-code."
    )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def _caused_by(error: BaseException | None, *kinds: type) -> bool:
    return any(isinstance(cause, kinds) for cause in _causes(error))


def _is_of_the_network(error: BaseException | None) -> bool:
    return _caused_by(error, *_NETWORK) and not _caused_by(error, *_ANSWERS)


def _went_unanswered(repo: str, commit: str, alternatives: Sequence[str]) -> bool:
    """transformers takes a failed request for a missing file, but the cache tells them apart."""
    for name in alternatives:
        cached = try_to_load_from_cache(repo, name, revision=commit)
        if cached is None:
            return True
        # The Hub has said that there is no such file.
        if not isinstance(cached, str):
            continue
        if not name.endswith(".index.json"):
            return False
        shards = set(json.loads(Path(cached).read_bytes())["weight_map"].values())
        return any(_went_unanswered(repo, commit, [shard]) for shard in shards)
    return False
