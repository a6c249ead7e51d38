model: tests/fixtures/models/qwen3-moe
allreduce_strategy: NCCL
