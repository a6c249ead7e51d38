# Load with: infer --sharding THIS_FILE --tp 2
# The first rule that reaches a module wins.
model: "tests/fixtures/models/llama-odd-heads"
allreduce_strategy: ONESHOT
tp_plan:
  "model.embed_tokens": rowwise
  "model.layers.*.self_attn.q_proj": gather
  "model.layers.*.self_attn.k_proj": gather
  "model.layers.*.self_attn.v_proj": gather
  "model.layers.*.self_attn.o_proj": gather
  "model.layers.*.mlp.gate_proj": colwise
  "model.layers.*.mlp.up_proj": colwise
  "model.layers.*.mlp.down_proj": rowwise
  "lm_head": gather
