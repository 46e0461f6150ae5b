"""Plans a training step of a 32B Qwen for two H100s, from PyTorch, with no GPU and no weights."""

import torch
import transformers

import meshc
import meshc.torch

QWEN_32B = transformers.Qwen2Config(
    num_hidden_layers=64,
    hidden_size=5120,
    intermediate_size=27648,
    num_attention_heads=40,
    num_key_value_heads=8,
    vocab_size=152064,
    use_cache=False,
)


def step(
    model: torch.nn.Module, optimizer: torch.optim.Optimizer, tokens: torch.Tensor
) -> torch.Tensor:
    loss: torch.Tensor = model(input_ids=tokens, labels=tokens).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.detach()


def main() -> None:
    with torch.device("meta"):
        model = transformers.Qwen2ForCausalLM(QWEN_32B).to(torch.bfloat16)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    graph = meshc.torch.trace(step, model, optimizer, torch.zeros(1, 4096, dtype=torch.long))
    print(meshc.report(graph, target="h100", mesh=2, auto_shard=True))


if __name__ == "__main__":
    main()
