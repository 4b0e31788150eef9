"""The examples and the benchmark's workloads all run."""

import copy
import importlib
import json
import re
import string
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import symtrace as st
from benchmarks.workloads import WORKLOADS
from tests.scenarios import BACKENDS, assert_same

ROOT = Path(__file__).parent.parent


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    return importlib.import_module


def small_weights(gpt2, layers=2):
    rng = np.random.default_rng(0)
    return gpt2.make_weights(lambda shape: rng.standard_normal(shape, np.float32) * 0.4, layers, 24, 50, 64)


@pytest.mark.parametrize("backend", BACKENDS)
def test_gpt2_generates_eagers_tokens_from_one_graph(example, backend):
    gpt2 = example("gpt2")
    weights, model = small_weights(gpt2), st.jit(gpt2.next_token_logits, backend=backend, fallback=False)
    tokens = gpt2.generate(model, [7], weights, 3, 40)
    assert tokens == gpt2.generate(gpt2.next_token_logits, [7], weights, 3, 40)
    assert len(set(tokens)) > 3
    assert_same(
        model(tokens, weights, 3), gpt2.next_token_logits(tokens, weights, 3), exact=backend == "numpy"
    )
    assert len(model.graphs) == 1


@pytest.mark.parametrize("backend", BACKENDS)
def test_gpt2_with_a_cache_on_self(example, backend):
    gpt2 = example("gpt2")
    weights, step = small_weights(gpt2), st.jit(gpt2.Decoder.step, backend=backend, fallback=False)
    tokens = gpt2.generate_with_cache(step, [7, 1, 4], weights, 3, 40)
    assert tokens == gpt2.generate(gpt2.next_token_logits, [7, 1, 4], weights, 3, 40)
    assert len(step.graphs) <= 3


def save_model(weights, folder):
    """A model of one layer, as the hub lays it out. Each of its 50 tokens is a character."""
    pairs = {"ln_f": weights["ln_f"]} | {f"h.0.{part}": pair for part, pair in weights["blocks"][0].items()}
    tensors = {f"{name}.{role}": array for name, pair in pairs.items() for role, array in pair.items()}
    tensors |= {"wte.weight": weights["wte"], "wpe.weight": weights["wpe"]}
    save_file({f"transformer.{name}": array for name, array in tensors.items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"n_layer": 1, "n_head": 3}))
    vocabulary = {letter: token for token, letter in enumerate(string.ascii_letters[:50])}
    tokenizer = {"version": "1.0", "model": {"type": "BPE", "vocab": vocabulary, "merges": []}}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))


def test_gpt2_loads_a_folder(example, tmp_path):
    gpt2 = example("gpt2")
    with pytest.raises(SystemExit, match=r"has no config\.json"):
        gpt2.load_weights(tmp_path)
    save_model(weights := small_weights(gpt2, layers=1), tmp_path)
    assert_same(gpt2.load_weights(tmp_path), (weights, 3))


def test_a_deep_transformer_has_only_guards_that_say_something(example):
    gpt2 = example("gpt2")
    graph = st.trace(gpt2.next_token_logits, np.arange(5), small_weights(gpt2, layers=12), st.static(3))
    conditions = [str(guard) for guard in graph.guards if guard.expr is not None]
    assert len(set(conditions)) == len(conditions)
    assert [text for text in conditions if "tokens" in text] == [
        "tokens.shape[0] <= weights['wpe'].shape[0]",
        "tokens.shape[0] > 0",
    ]
    size = r"weights\S+\.shape\[\d\]"
    fits = rf"{size}( // 3)? == {size}|{size}( // 3)? % 3 == 0"
    assert [text for text in conditions if "tokens" not in text and not re.fullmatch(fits, text)] == []


PROMISED = {
    "calibration": ["300 days: [0.5  0.15 0.02]", "\n1 graph"],
    "cavity_flow": ["21 x 21, 100 steps: strongest backflow", "\n1 graph"],
    "cluster": ["one graph served 8 chunks", "on 2 workers"],
    "demo": ["matches NumPy", "needs   scores.shape[0] <= 4096", "symtrace"],
    "gpt2": ["40 tokens from 1 graph", "chose the same tokens"],
    "loss_scaling": ["skipped", "60 different scales, 1 graph"],
    "shape_check": ["174,604,259,328 parameters", "length <= 2048", "(length, 49152) and (12288,)"],
    "solver": ["grid (200, 200)", "\n1 graph"],
}


@pytest.mark.parametrize("name", sorted(path.stem for path in ROOT.glob("examples/*.py")))
def test_an_example_prints_what_it_promises(example, capsys, monkeypatch, tmp_path, name):
    if name == "cluster":
        pytest.importorskip("distributed")
    if name == "gpt2":
        pytest.importorskip("tokenizers")
        save_model(small_weights(example(name), layers=1), tmp_path)
        monkeypatch.setattr("sys.argv", [name, "abc", "--model", str(tmp_path)])
    example(name).main()
    printed = capsys.readouterr().out
    assert [text for text in PROMISED[name] if text not in printed] == []


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", WORKLOADS)
def test_a_workload_is_one_graph_at_three_sizes(name, backend):
    function, make = WORKLOADS[name]
    fast = st.jit(function, backend=backend, fallback=False)
    for scale in (0.05, 0.001, 0.21):
        args = make(np.random.default_rng(1), scale)
        expected = copy.deepcopy(args)
        assert_same((fast(*args), args), (function(*expected), expected), exact=backend == "numpy")
    assert len(fast.graphs) == 1
