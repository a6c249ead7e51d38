# DeepSeek, Kimi and GLM with multi-head latent attention (MLA): two all-reduces a layer.
#
#     infer plan --model DEEPSEEK_MODEL --tp 8 --sharding configs/mla.yaml
#
# A model that lacks one of these modules gets a warning for its rule, which you can delete.
tp_plan:
  # All heads read the same latents, so the two down projections are whole on every rank. So is the
  # cache: more ranks add no room for tokens. `gather` here saves a little memory, and costs a
  # collective in each layer.
  q_a_proj: replicate
  kv_a_proj_with_mqa: replicate

  # Sparse attention only. Every rank must choose the same positions, so each runs the indexer.
  indexer: replicate

  # The heads are split from here on. A model with no q_lora_rank has q_proj in place of q_b_proj.
  q_b_proj: colwise
  kv_b_proj: colwise
  o_proj: rowwise

  # Whole experts. `colwise` would give each rank a slice of every expert.
  experts: expert

  # Dense layers and shared experts. A shared expert's sum joins the routed experts' all-reduce.
  gate_proj: colwise
  up_proj: colwise
  down_proj: rowwise
