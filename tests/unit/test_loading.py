import json
import shutil

import pytest
import torch
import transformers
from huggingface_hub.utils import are_progress_bars_disabled
from safetensors.torch import load_file, save_file
from support import toys

from recency.models.loading import load_model, load_tokenizer, quiet
from recency.plumbing.errors import RecencyError


@pytest.fixture
def folder(toy_model, tmp_path):
    return shutil.copytree(toy_model, tmp_path / "model")


def test_bf16_weights_load_as_float32(tmp_path, tokenizer):
    toys.save_model(tmp_path, tokenizer=tokenizer, dtype=torch.bfloat16)
    assert {weight.dtype for weight in load_model(tmp_path).parameters()} == {torch.float32}


def test_weights_that_are_cut_off_or_absent_are_never_made_up(folder):
    path = folder / "model.safetensors"
    weights = {name: w.clone() for name, w in load_file(path).items() if "norm" not in name}
    save_file(weights, path, {"format": "pt"})
    with pytest.raises(RecencyError, match="would be random"):
        load_model(folder)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(RecencyError, match="Cannot load"):
        load_model(folder)


def test_a_pickle_is_loaded_only_on_request(folder, monkeypatch):
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    with pytest.raises(RecencyError, match="RECENCY_ALLOW_PICKLE"):
        load_model(folder)
    monkeypatch.setenv("RECENCY_ALLOW_PICKLE", "1")
    assert load_model(folder).config.model_type == "qwen2"


def test_a_models_own_code_is_not_run(folder):
    config = json.loads((folder / "config.json").read_text())
    own = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    (folder / "config.json").write_text(
        json.dumps({**config, "model_type": "own", "auto_map": own})
    )
    (folder / "own.py").write_text("raise SystemExit('ran')")
    with pytest.raises(RecencyError, match="RECENCY_ALLOW_REMOTE_CODE"):
        load_model(folder)


def test_a_folder_without_a_tokenizer_is_refused(folder):
    for path in folder.glob("tokenizer*"):
        path.unlink()
    with pytest.raises(RecencyError, match="tokenizer"):
        load_tokenizer(folder)


def test_running_out_of_memory_is_not_blamed_on_the_files(toy_model, monkeypatch):
    def fail(*_, **options):
        raise RuntimeError("DefaultCPUAllocator: can't allocate memory")

    monkeypatch.setattr("transformers.AutoModelForCausalLM.from_pretrained", fail)
    with pytest.raises(RecencyError, match="Memory ran out"):
        load_model(toy_model)


def test_transformers_is_silent_only_while_we_load(toy_model, capsys):
    def settings():
        logging = transformers.logging
        bars = logging.is_progress_bar_enabled(), not are_progress_bars_disabled()
        return logging.get_verbosity(), *bars

    default = (transformers.logging.WARNING, True, True)
    assert settings() == default
    with pytest.raises(ZeroDivisionError), quiet():
        capsys.readouterr()
        load_tokenizer(toy_model)
        assert settings() == (transformers.logging.ERROR, False, False)
        raise ZeroDivisionError
    load_model(toy_model)
    assert settings() == default and capsys.readouterr().err == ""


@pytest.mark.parametrize("kind", list(toys.CONFIGS))
def test_random_weights_are_known_by_the_record_that_earlier_releases_wrote(kind):
    from recency.models.draws import same_draws
    from recency.recording.weights import fingerprint

    earlier = fingerprint(toys.make_model(kind)).without_blocks().to_json()
    assert same_draws(toys.make_model(kind), earlier)
    assert not same_draws(toys.make_model(kind, seed=1), earlier)
