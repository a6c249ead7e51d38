# Load with: infer --sharding THIS_FILE --tp 2 --deterministic
# The first rule that reaches a module wins.
model: "tests/fixtures/models/mixtral"
tp_plan:
  "model.embed_tokens": rowwise
  "model.layers.*.self_attn.q_proj": colwise
  "model.layers.*.self_attn.k_proj": colwise
  "model.layers.*.self_attn.v_proj": colwise
  "model.layers.*.self_attn.o_proj": gather
  "model.layers.*.block_sparse_moe.gate": replicate
  "model.layers.*.block_sparse_moe.experts.*.w1": gather
  "model.layers.*.block_sparse_moe.experts.*.w3": gather
  "model.layers.*.block_sparse_moe.experts.*.w2": gather
  "lm_head": gather
