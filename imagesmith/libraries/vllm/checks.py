"""Checks of vLLM's kernels, and of its engine on a tiny model."""

import importlib
import json
import math
import os
import tempfile
from typing import Any, Dict, List

from imagesmith.frameworks.torch.adapter import TorchDevice
from imagesmith.suite import reference as ref
from imagesmith.suite.catalog import Checks
from imagesmith.suite.compare import RanOnCpu, expect

checks = Checks()

_WIDTH = 128  # the model's width, and also the size of its vocabulary
_PROMPT = [50, 46, 46, 20, 33, 50, 20]  # each next token wins by a clear margin


@checks.define()
def rms_norm(t: TorchDevice) -> None:
    """Checks vLLM's RMS norm kernel.

    Each row holds only one number and its negative, so the norm leaves just the signs.
    """
    signs = [2 * n - 1 for n in ref.ints(8 * 256, 0, 1)]
    weights = ref.ints(256, -9, 9, 2)
    values = [sign * (index // 256 + 1) for index, sign in enumerate(signs)]
    rows = t.put(values, (8, 256), "float16")
    out = t.put([0] * len(signs), (8, 256), "float16")
    kernels = importlib.import_module("vllm._custom_ops")
    kernels.rms_norm(out, rows, t.put(weights, dtype="float16"), 0.0)
    t.expect(out, [sign * weight for sign, weight in zip(signs, weights * 8)], "values", 1e-3)


def _model_weights(torch: Any) -> Dict[str, Any]:
    """Returns the weights of a one-layer Llama whose output `_next_token` can predict.

    A token's embedding is one at the token's own place. The queries are zero, so attention gives
    the mean of all embeddings so far, and eight times that mean is added.
    """
    eye = torch.eye(_WIDTH)
    ones = torch.ones(_WIDTH)
    layer = "model.layers.0"
    weights = {
        f"{layer}.self_attn.q_proj": eye * 0,
        f"{layer}.self_attn.k_proj": eye * 1,
        f"{layer}.self_attn.v_proj": eye * (1 / math.sqrt(_WIDTH)),
        f"{layer}.self_attn.o_proj": eye * 8,
        f"{layer}.mlp.gate_proj": eye * 0,
        f"{layer}.mlp.up_proj": eye * 0,
        f"{layer}.mlp.down_proj": eye * 0,
        f"{layer}.input_layernorm": ones,
        f"{layer}.post_attention_layernorm": ones,
        "model.embed_tokens": eye,
        "model.norm": ones,
        "lm_head": eye.roll(13, 0),
    }
    return {name + ".weight": tensor.half() for name, tensor in weights.items()}


def _next_token(tokens: List[int]) -> int:
    """Returns the token that the tiny model must generate after these tokens."""
    scores = [8 * count / len(tokens) for count in ref.counts(tokens, _WIDTH)]
    scores[tokens[-1]] += 1
    return (scores.index(max(scores)) + 13) % _WIDTH


def _write_model(torch: Any, folder: str) -> None:
    """Writes the config and the weights of the tiny Llama model into the folder."""
    sizes = dict.fromkeys(("hidden_size", "intermediate_size", "vocab_size"), _WIDTH)
    config = dict(
        sizes,
        architectures=["LlamaForCausalLM"],
        model_type="llama",
        num_hidden_layers=1,
        num_attention_heads=2,
        max_position_embeddings=64,
        torch_dtype="float16",
    )
    with open(os.path.join(folder, "config.json"), "w") as file:
        json.dump(config, file)
    save = importlib.import_module("safetensors.torch").save_file
    save(_model_weights(torch), os.path.join(folder, "model.safetensors"))


@checks.define(min_arch=75, needs=("compiler",), extra_seconds=480)
def generate(t: TorchDevice) -> None:
    """Checks that vLLM's engine generates the right eight tokens with a tiny Llama model."""
    # The engine runs in this process, whose JIT is known to be off, and it uses no network.
    os.environ.update(VLLM_ENABLE_V1_MULTIPROCESSING="0", VLLM_NO_USAGE_STATS="1")
    os.environ.update(VLLM_HOST_IP="127.0.0.1", GLOO_SOCKET_IFNAME="lo", HF_HUB_OFFLINE="1")
    vllm = importlib.import_module("vllm")
    folder = tempfile.mkdtemp()
    if not importlib.import_module("vllm.platforms").current_platform.is_cuda():
        raise RanOnCpu("vLLM took another platform than CUDA")
    _write_model(t.torch, folder)
    with t.reading():
        engine = vllm.LLM(
            folder,
            skip_tokenizer_init=True,
            enforce_eager=True,
            max_num_seqs=2,
            gpu_memory_utilization=0.05,
            kv_cache_memory_bytes=16 << 20,
        )
        sampling = vllm.SamplingParams(
            temperature=0, max_tokens=8, ignore_eos=True, detokenize=False
        )
        (answer,) = engine.generate([{"prompt_token_ids": _PROMPT}], sampling, use_tqdm=False)
    tokens = list(_PROMPT)
    for _ in range(8):
        tokens.append(_next_token(tokens))
    expect(list(answer.outputs[0].token_ids), tokens[len(_PROMPT) :], "the tokens")
