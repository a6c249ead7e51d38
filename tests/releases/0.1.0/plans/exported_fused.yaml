# Load with: infer --sharding THIS_FILE --tp 2
# The first rule that reaches a module wins.
model: "tests/fixtures/models/phi3-fused"
tp_plan:
  "model.embed_tokens": rowwise
  "model.layers.*.self_attn.qkv_proj": colwise
  "model.layers.*.self_attn.o_proj": rowwise
  "model.layers.*.mlp.gate_up_proj": colwise
  "model.layers.*.mlp.down_proj": rowwise
  "lm_head": gather
