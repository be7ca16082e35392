"""Finding a model's files on the Hugging Face Hub, and explaining why that failed."""

from difflib import get_close_matches
from pathlib import Path

from huggingface_hub import errors, hf_hub_download

from arithlens.errors import ArithlensError
from arithlens.models.names import BASE_MODELS, SHORT_NAMES

_LOG_IN = "run `hf auth login`, or set HF_TOKEN"


def resolve_commit(repo: str, revision: str | None) -> str:
    """The commit that `revision` names now, so that every later file comes from the same one."""
    try:
        return Path(hf_hub_download(repo, "config.json", revision=revision)).parent.name
    except (OSError, errors.HFValidationError, errors.EntryNotFoundError) as error:
        raise explain(repo, revision, error) from error


def explain(repo: str, revision: str | None, error: BaseException) -> ArithlensError:
    causes = (error, error.__cause__)

    def caused_by(*kinds: type) -> bool:
        return any(isinstance(cause, kinds) for cause in causes)

    if caused_by(errors.GatedRepoError):
        return ArithlensError(
            f"{repo} is a gated model. Accept its licence at https://huggingface.co/{repo}, "
            f"then log in: {_LOG_IN}."
        )
    if caused_by(errors.RevisionNotFoundError):
        return ArithlensError(f"{repo} has no revision {revision!r}. Check --revision.")
    if caused_by(errors.RepositoryNotFoundError, errors.HFValidationError):
        return unknown_model(repo)
    if caused_by(errors.LocalEntryNotFoundError, errors.HfHubHTTPError) and not caused_by(
        errors.RemoteEntryNotFoundError
    ):
        at = f" at revision {revision!r}" if revision else ""
        return ArithlensError(
            f"Model {repo}{at} is not downloaded, and the Hugging Face Hub could not be reached "
            f"or refused it. Check the name and your connection. If it is gated, {_LOG_IN}."
        )
    return ArithlensError(f"{repo} is incomplete or not a language model: {error}")


def unknown_model(name: str) -> ArithlensError:
    close = get_close_matches(name.lower(), SHORT_NAMES, n=1)
    hint = f"Did you mean {close[0]}?" if close else f"Short names: {', '.join(BASE_MODELS)}, tiny."
    return ArithlensError(
        f"Unknown model {name!r}: it is not a short name, a folder or a model on the Hugging Face "
        f"Hub. {hint} For a private model, {_LOG_IN}."
    )
