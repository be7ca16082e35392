"""A Hub that fails, played by a transport in this process."""

import hashlib
import sys
from pathlib import Path

import huggingface_hub
import pytest
from huggingface_hub import constants, errors
from huggingface_hub.utils import _http

import arithlens
from arithlens import ArithlensError
from arithlens.models.names import is_named_base

http = sys.modules[errors.HTTPError.__module__]


@pytest.fixture
def hub(folder_of, tmp_path, monkeypatch):
    """Serves a small model. `faults` maps the start of a file's name to a status or an error."""
    faults, folder = {}, Path(folder_of("llama"))

    def answer(request):
        name = request.url.path.rpartition("/")[2]
        fault = next((f for start, f in faults.items() if name.startswith(start)), None)
        if isinstance(fault, int):
            return http.Response(fault)
        if fault and (request.method == "GET" or not isinstance(fault, http.ReadError)):
            raise fault
        headers = {"X-Repo-Commit": "a" * 40}
        if not (folder / name).is_file():
            return http.Response(404, headers=headers | {"X-Error-Code": "EntryNotFound"})
        content = (folder / name).read_bytes()
        headers |= {"ETag": hashlib.sha1(content).hexdigest(), "Content-Length": str(len(content))}
        return http.Response(200, headers=headers, content=content * (request.method == "GET"))

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    huggingface_hub.set_client_factory(lambda: http.Client(transport=http.MockTransport(answer)))
    yield faults
    huggingface_hub.set_client_factory(_http.default_client_factory)


@pytest.mark.parametrize("file", ["config", "tokenizer", "model"])
@pytest.mark.parametrize(
    "fault",
    [503, http.ReadError("dropped"), http.ConnectError("down"), http.ProxyError("403 Forbidden")],
    ids=str,
)
def test_a_failed_download_names_the_network_and_can_be_tried_again(hub, file, fault):
    hub[file] = fault
    with pytest.raises(ArithlensError, match="network"):
        arithlens.load_model("some/model")
    hub.clear()
    assert arithlens.load_model("some/model").hf_model.config.model_type == "llama"


def test_offline_with_only_the_config_cached(hub):
    huggingface_hub.hf_hub_download("some/model", "config.json")
    hub[""] = errors.OfflineModeIsEnabled()
    with pytest.raises(ArithlensError, match="HF_HUB_OFFLINE"):
        arithlens.load_model("some/model")


@pytest.mark.parametrize("fault", [403, 503, http.ProxyError("403 Forbidden")], ids=str)
def test_a_cached_model_needs_no_hub(hub, folder_of, fault):
    for file in Path(folder_of("llama")).iterdir():
        huggingface_hub.hf_hub_download("some/model", file.name)
    hub[""] = fault
    assert arithlens.generate(arithlens.load_model("some/model"), ["3 - 8 ="])


def test_a_repository_without_weights_is_not_blamed_on_the_network(hub, folder_of, monkeypatch):
    is_file = Path.is_file
    served = Path(folder_of("llama")) / "model.safetensors"
    monkeypatch.setattr(Path, "is_file", lambda path: path != served and is_file(path))
    with pytest.raises(ArithlensError, match="incomplete or not a language model"):
        arithlens.load_model("some/model")


@pytest.mark.parametrize(
    ("location", "expected"),
    [
        ("Qwen/Qwen3-8B-Base", True),
        ("/hub/models--Qwen--Qwen3-8B-Base/snapshots/49e3418f", True),
        ("/models/Qwen3-8B-Base/checkpoint-500", True),
        ("/models/qwen3_8Bbase", True),
        ("/models/deepseek_base_v2", True),
        ("/hub/models--Qwen--Qwen3-8B/snapshots/49e3418f", False),
        ("/base/hub/models--base--Chat/snapshots/49e3418f", False),
        ("someone/database-chat", False),
    ],
)
def test_a_base_model_is_known_by_its_own_name(location, expected):
    assert is_named_base(location) == expected
