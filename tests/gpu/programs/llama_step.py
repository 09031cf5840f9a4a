"""One training step of a compiled Llama with 12 layers. It prints where the time went."""

import time

began = time.monotonic()


def show(what):
    print(f"{what} at {time.monotonic() - began:.1f} s", flush=True)


def main():
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    show("imported")
    config = LlamaConfig(
        num_hidden_layers=12,
        hidden_size=1024,
        intermediate_size=2816,
        num_attention_heads=16,
        use_cache=False,
    )
    with torch.device("cuda"):
        model = LlamaForCausalLM(config).to(torch.bfloat16)
        tokens = torch.randint(config.vocab_size, (4, 512))
    optimizer = torch.optim.AdamW(model.parameters())
    show("made the model")
    loss = torch.compile(model)(input_ids=tokens, labels=tokens).loss
    show("forward")
    loss.backward()
    optimizer.step()
    assert 9 < loss.item() < 13
    show("first step")


if __name__ == "__main__":
    main()
