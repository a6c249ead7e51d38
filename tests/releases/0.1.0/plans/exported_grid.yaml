# Load with: infer --sharding THIS_FILE --tp 4
# The first rule that reaches a module wins.
model: "tests/fixtures/models/qwen3-moe"
dist_mapping: {moe_tp: 2, moe_ep: 2}
tp_plan:
  "model.embed_tokens": rowwise
  "model.layers.*.self_attn.q_proj": colwise
  "model.layers.*.self_attn.k_proj": colwise
  "model.layers.*.self_attn.v_proj": colwise
  "model.layers.*.self_attn.o_proj": rowwise
  "model.layers.*.mlp.gate_proj": colwise
  "model.layers.*.mlp.up_proj": colwise
  "model.layers.*.mlp.down_proj": rowwise
  "model.layers.*.mlp.experts.*.gate_proj": expert
  "model.layers.*.mlp.experts.*.up_proj": expert
  "model.layers.*.mlp.experts.*.down_proj": expert
  "lm_head": gather
  "model.layers.*.mlp.gate": replicate
