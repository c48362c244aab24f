"""Compares the engine with transformers, on small random models. The arguments are the engine's command."""

import json
import subprocess
import sys
import tempfile
from typing import Any

import torch
import transformers

NEW_TOKENS = 12
# In batches of 3, the first graph is replayed with other texts, and the last gets its own.
PROMPT_LENGTHS = [21, 1, 7, 16, 2, 5, 9]
# How far a logit may be from that of transformers in float32. They reach about 4, where two bfloat16 are 0.03 apart.
BOUNDS = {torch.float32: 1e-4, torch.bfloat16: 0.2}

LLAMA_2: dict[str, Any] = {"num_attention_heads": 3, "num_key_value_heads": 3}
LLAMA_3: dict[str, Any] = {
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 40,
    "tie_word_embeddings": True,
    "rope_theta": 500.0,
    "rope_scaling": {
        "rope_type": "llama3",
        "factor": 8.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 32,
    },
}


def random_model(options: dict[str, Any], dtype: torch.dtype) -> Any:
    """Returns a model in float32, whose weights `dtype` holds exactly."""
    config = transformers.LlamaConfig(
        vocab_size=200,
        hidden_size=96,
        intermediate_size=136,
        num_hidden_layers=2,
        eos_token_id=None,
        **options,
    )
    model = transformers.LlamaForCausalLM(config).eval()
    # The usual weights are so small that attention would hardly depend on the positions.
    for weight in model.parameters():
        noise = torch.randn_like(weight)
        scaled = noise / weight.shape[1] ** 0.5 if weight.dim() == 2 else 1 + noise / 4
        weight.copy_(scaled.to(dtype))
    return model


def greedy(model: Any, prompt: list[int]) -> list[int]:
    tokens = torch.tensor([prompt])
    text = model.generate(
        tokens,
        attention_mask=torch.ones_like(tokens),
        do_sample=False,
        max_new_tokens=NEW_TOKENS,
        pad_token_id=0,
    )
    return list(text[0, len(prompt) :].tolist())


def run_engine(folder: str, prompts: list[list[int]]) -> list[Any]:
    options = ["--logits", "--batch=3", f"--new-tokens={NEW_TOKENS}"]
    texts = [",".join(map(str, prompt)) for prompt in prompts]
    command = [*sys.argv[1:], "generate", folder, *texts, *options]
    output = subprocess.check_output(command, text=True)
    return [json.loads(line) for line in output.splitlines()]


def compare(options: dict[str, Any], dtype: torch.dtype, shard_size: str) -> float:
    """Returns the largest difference of a logit."""
    model, bound = random_model(options, dtype), BOUNDS[dtype]
    prompts = [torch.randint(200, (length,)).tolist() for length in PROMPT_LENGTHS]
    # The first text ends early, while its neighbours go on.
    stop = greedy(model, prompts[0])[4]
    model.generation_config.eos_token_id = stop
    with tempfile.TemporaryDirectory() as folder:
        # `to` would also round the frequencies of the model that we compare with.
        weights = transformers.LlamaForCausalLM(model.config)
        weights.load_state_dict(model.state_dict())
        weights.generation_config = model.generation_config
        weights.to(dtype).save_pretrained(folder, max_shard_size=shard_size)
        results = run_engine(folder, prompts)

    worst = 0.0
    for prompt, result in zip(prompts, results, strict=True):
        tokens, expected = result["tokens"], greedy(model, prompt)
        what = f"after {prompt}, the engine has {tokens} and transformers {expected}"
        assert dtype != torch.float32 or tokens == expected, what
        assert stop not in tokens[:-1], what
        assert tokens[-1] == stop or len(tokens) == NEW_TOKENS, what
        # In bfloat16, rounding may favour another token, if that is nearly as likely.
        logits = model(torch.tensor([prompt + tokens[:-1]])).logits[0, -len(tokens) :]
        behind = logits.amax(1) - logits[range(len(tokens)), tokens]
        assert behind.max() <= bound, f"{what}; ours are behind by {behind}"
        difference = (torch.tensor(result["logits"]) - logits[-1]).abs().max().item()
        assert difference <= bound, f"{what}; a logit differs by {difference}"
        worst = max(worst, difference)
    return worst


def main() -> None:
    torch.manual_seed(1)
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    transformers.logging.disable_progress_bar()
    for name, options, shard_size in [
        ("Llama 2, in one file", LLAMA_2, "1GB"),
        ("Llama 3, in shards", LLAMA_3, "200KB"),
    ]:
        for dtype in BOUNDS:
            print(f"{name}, {dtype}: ", end="", flush=True)
            print(f"logits within {compare(options, dtype, shard_size):.1e}")


if __name__ == "__main__":
    main()
