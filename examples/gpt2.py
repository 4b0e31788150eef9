"""GPT-2 in ordinary NumPy, traced once and replayed for every length of text.

    python examples/gpt2.py "The meaning of life is"            one graph for all lengths
    python examples/gpt2.py --cache "The meaning of life is"    with a key-value cache on `self`

Needs the `gpt2` extra. The model, from `gelu` to `Decoder`, does not know that it is traced.
"""

import argparse
import json
import math
import re
import time
from pathlib import Path

import numpy as np

import symtrace as st


def gelu(x):
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def layer_norm(x, weight, bias, eps=1e-5):
    centred = x - x.mean(axis=-1, keepdims=True)
    variance = (centred * centred).mean(axis=-1, keepdims=True)
    return weight * centred / np.sqrt(variance + eps) + bias


def linear(x, weight, bias):
    return x @ weight + bias


def split_heads(x, heads):
    length, width = x.shape
    return x.reshape(length, heads, width // heads).transpose(1, 0, 2)


def attention(q, k, v, heads):
    """Each query sees the keys up to its own position. The queries are the last of the keys."""
    visible = np.arange(len(k) - len(q), len(k))[:, None] >= np.arange(len(k))
    scores = split_heads(q, heads) @ split_heads(k, heads).transpose(0, 2, 1) / math.sqrt(q.shape[1] // heads)
    mixed = softmax(np.where(visible, scores, -1e9)) @ split_heads(v, heads)
    return mixed.transpose(1, 0, 2).reshape(q.shape)


def block(x, weights, heads, remember=None):
    q, k, v = np.split(linear(layer_norm(x, **weights["ln_1"]), **weights["attn.c_attn"]), 3, axis=-1)
    if remember is not None:
        k, v = remember(k, v)
    x = x + linear(attention(q, k, v, heads), **weights["attn.c_proj"])
    hidden = gelu(linear(layer_norm(x, **weights["ln_2"]), **weights["mlp.c_fc"]))
    return x + linear(hidden, **weights["mlp.c_proj"])


def next_token_logits(tokens, weights, heads):
    x = weights["wte"][tokens] + weights["wpe"][: len(tokens)]
    for layer in weights["blocks"]:
        x = block(x, layer, heads)
    return weights["wte"] @ layer_norm(x[-1], **weights["ln_f"])


class Decoder:
    """Keeps the keys and values of the tokens it has seen, so each step works on the new ones alone."""

    def __init__(self, weights, heads, prompt):
        self.weights, self.heads = weights, heads
        self.tokens, self.seen = list(prompt), 0
        self.cache = [
            (np.zeros_like(weights["wpe"]), np.zeros_like(weights["wpe"])) for _ in weights["blocks"]
        ]

    def step(self):
        start, end = self.seen, len(self.tokens)
        x = self.weights["wte"][self.tokens[start:]] + self.weights["wpe"][start:end]
        for layer, (keys, values) in zip(self.weights["blocks"], self.cache, strict=True):

            def remember(k, v, keys=keys, values=values):
                keys[start:end], values[start:end] = k, v
                return keys[:end], values[:end]

            x = block(x, layer, self.heads, remember)
        logits = self.weights["wte"] @ layer_norm(x[-1], **self.weights["ln_f"])
        self.seen = end
        self.tokens.append(int(logits.argmax()))


def generate(model, prompt, weights, heads, count):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(model(tokens, weights, heads).argmax()))
    return tokens


def generate_with_cache(step, prompt, weights, heads, count):
    decoder = Decoder(weights, heads, prompt)
    for _ in range(count):
        step(decoder)
    return decoder.tokens


def arrange(tensors, layers):
    """The checkpoint's flat names, as the nested weights that the model takes."""
    tensors = {name.removeprefix("transformer."): array for name, array in tensors.items()}

    def pair(name):
        return {"weight": tensors[f"{name}.weight"], "bias": tensors[f"{name}.bias"]}

    parts = ("ln_1", "attn.c_attn", "attn.c_proj", "ln_2", "mlp.c_fc", "mlp.c_proj")
    blocks = [{part: pair(f"h.{layer}.{part}") for part in parts} for layer in range(layers)]
    return {
        "wte": tensors["wte.weight"],
        "wpe": tensors["wpe.weight"],
        "blocks": blocks,
        "ln_f": pair("ln_f"),
    }


def make_weights(make, layers, width, vocabulary, positions):
    """Weights of any size, each made by `make(shape)`."""
    shapes = {"wte.weight": (vocabulary, width), "wpe.weight": (positions, width)}
    shapes |= {"ln_f.weight": (width,), "ln_f.bias": (width,)}
    sizes = {
        "attn.c_attn": (1, 3),
        "attn.c_proj": (1, 1),
        "mlp.c_fc": (1, 4),
        "mlp.c_proj": (4, 1),
        "ln_1": (1,),
        "ln_2": (1,),
    }
    for layer in range(layers):
        for part, multiples in sizes.items():
            shapes[f"h.{layer}.{part}.weight"] = tuple(width * n for n in multiples)
            shapes[f"h.{layer}.{part}.bias"] = (width * multiples[-1],)
    return arrange({name: make(shape) for name, shape in shapes.items()}, layers)


def model_file(model, name):
    """A file of `model`, which is a folder or a name on the Hugging Face hub."""
    if Path(model).is_dir():
        if not (Path(model) / name).is_file():
            raise SystemExit(
                f"{model} has no {name}. It needs config.json, model.safetensors and tokenizer.json."
            )
        return Path(model) / name
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(model, name))
    except Exception as error:
        raise SystemExit(
            f"{model} is not a folder, and its {name} could not be downloaded: {error}"
        ) from None


def load_weights(model):
    from safetensors.numpy import load_file

    config = json.loads(model_file(model, "config.json").read_text())
    return arrange(load_file(model_file(model, "model.safetensors")), config["n_layer"]), config["n_head"]


def show_guards(graph):
    """Each block repeats the guards of the first, on its own weights."""
    lines = repr(graph.guards).splitlines()
    shown = [line for line in lines if not re.search(r"(blocks'\]|cache)\[[1-9]", line)]
    print(*shown, f"and {len(lines) - len(shown)} for the other blocks", sep="\n")


def timed(function, *args):
    start = time.perf_counter()
    return function(*args), time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "prompt", nargs="?", default="Alan Turing theorized that computers would one day become"
    )
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on the hub, or a folder")
    parser.add_argument("--tokens", type=int, default=40, help="how many to generate")
    parser.add_argument("--cache", action="store_true", help="keep keys and values between steps")
    options = parser.parse_args()
    try:
        from tokenizers import Tokenizer

        weights, heads = load_weights(options.model)
    except ImportError as error:
        raise SystemExit(f'{error}. Install what this example needs with: pip install ".[gpt2]"') from None
    tokenizer = Tokenizer.from_file(str(model_file(options.model, "tokenizer.json"))).compile()
    prompt = list(tokenizer.encode(options.prompt).ids)
    if not prompt or len(prompt) + options.tokens > len(weights["wpe"]):
        parser.error(
            f"the prompt must not be empty, and with --tokens must fit in {len(weights['wpe'])} tokens"
        )

    run, plain = (generate_with_cache, Decoder.step) if options.cache else (generate, next_token_logits)
    fast = st.jit(plain, fallback=False)
    tokens, seconds = timed(run, fast, prompt, weights, heads, options.tokens)
    eager_tokens, eager_seconds = timed(run, plain, prompt, weights, heads, options.tokens)

    show_guards(fast.graphs[-1])
    print(f"\n{tokenizer.decode(tokens)}\n")
    graphs = f"{len(fast.graphs)} graph{'s' * (len(fast.graphs) > 1)}"
    print(f"{options.tokens} tokens from {graphs} in {seconds:.2f} s, tracing and compiling included.")
    verdict = "the same" if tokens == eager_tokens else "OTHER"
    print(f"Eager NumPy took {eager_seconds:.2f} s and chose {verdict} tokens.")


if __name__ == "__main__":
    main()
