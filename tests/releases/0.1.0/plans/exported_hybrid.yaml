# Load with: infer --sharding THIS_FILE --tp 2
# The first rule that reaches a module wins.
model: "tests/fixtures/models/nemotron-latent-moe"
tp_plan:
  "backbone.embeddings": rowwise
  "backbone.layers.*.mixer.in_proj": mamba
  "backbone.layers.*.mixer.out_proj": rowwise
  "backbone.layers.*.mixer.gate": replicate
  "backbone.layers.*.mixer.fc1_latent_proj": replicate
  "backbone.layers.*.mixer.experts.*.up_proj": expert
  "backbone.layers.*.mixer.experts.*.down_proj": expert
  "backbone.layers.*.mixer.fc2_latent_proj": replicate
  "backbone.layers.*.mixer.shared_experts.up_proj": colwise
  "backbone.layers.*.mixer.shared_experts.down_proj": rowwise
  "backbone.layers.*.mixer.q_proj": colwise
  "backbone.layers.*.mixer.k_proj": colwise
  "backbone.layers.*.mixer.v_proj": colwise
  "backbone.layers.*.mixer.o_proj": rowwise
  "lm_head": gather
