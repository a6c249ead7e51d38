runtime: trtllm
attn_backend: flashinfer
transforms:
  fuse_gemms:
    enabled: true
  detect_sharding:
    sharding_source: [manual, heuristic]
    allreduce_strategy: ONESHOT
    manual_config:
      head_dim: 16
      tp_plan:
        gate: colwise
        up: colwise
        down: rowwise
        "*": gather
