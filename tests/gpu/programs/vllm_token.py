"""Has vLLM generate one token, with a made-up Llama of 12 layers that has random weights."""

import json
import os
from pathlib import Path

MODEL = Path("/tmp/made-up-llama")  # a fixed path, since it is part of vLLM's key
CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "num_hidden_layers": 12,
    "hidden_size": 1024,
    "intermediate_size": 2816,
    "num_attention_heads": 16,
    "vocab_size": 32000,
    "max_position_embeddings": 2048,
    "torch_dtype": "bfloat16",
}


def main():
    os.environ.update(VLLM_HOST_IP="127.0.0.1", GLOO_SOCKET_IFNAME="lo")  # there is no network
    os.environ.update(VLLM_NO_USAGE_STATS="1", HF_HUB_OFFLINE="1")
    import vllm

    MODEL.mkdir(exist_ok=True)
    (MODEL / "config.json").write_text(json.dumps(CONFIG))
    engine = vllm.LLM(
        str(MODEL),
        load_format="dummy",
        skip_tokenizer_init=True,
        max_num_seqs=16,
        gpu_memory_utilization=0.05,  # other programs may share the GPU
        kv_cache_memory_bytes=1 << 30,
    )
    sampling = vllm.SamplingParams(max_tokens=1, top_k=20, top_p=0.9, detokenize=False)
    (answer,) = engine.generate([{"prompt_token_ids": [1, 2, 3]}], sampling, use_tqdm=False)
    (token,) = answer.outputs[0].token_ids
    print("first token", token)


if __name__ == "__main__":
    main()
