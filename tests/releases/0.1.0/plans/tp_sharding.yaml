# The standard plan for dense models: two all-reduces a layer, at any --tp.
#
#     infer --tp 2 --sharding configs/tp_sharding.yaml
#     infer plan --tp 2 --sharding configs/tp_sharding.yaml    # shows the layout
#
# A plan decides where the work is done, never what the answer is. A key matches whole dotted parts
# of a module's name, and the first rule that matches wins. docs/sharding.md has the rest.
#
#     colwise    split the outputs, which stay split
#     rowwise    split the inputs, then add the ranks' results (an all-reduce)
#     gather     split the outputs, then join them (an all-gather)
#     replicate  a whole copy on each rank
tp_plan:
  # Attention. Each rank gets whole query heads, and the KV heads that they read. The second rule
  # takes the rest of the block: q_proj, k_proj and v_proj, or Phi-3's fused qkv_proj.
  o_proj: rowwise
  self_attn: colwise

  # MLP. Each rank gets a slice of its width. The rest is gate_proj and up_proj, or gate_up_proj.
  down_proj: rowwise
  mlp: colwise

  # Both ends are split by vocabulary, so a tied pair still shares its memory.
  embed_tokens: rowwise
  lm_head: gather
