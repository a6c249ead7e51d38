# Nemotron-H and Nemotron 3: one all-reduce for each Mamba, attention, MLP or MoE layer.
#
#     infer plan --model NEMOTRON_MODEL --tp 4 --sharding configs/nemotron_hybrid.yaml
#
# A model that lacks one kind of layer gets a warning for that kind's rules, which you can delete.
tp_plan:
  # Mamba-2. The convolution, the state and the gated norm follow the heads. A cut inside a group
  # costs an all-gather, so prefer a --tp that divides n_groups.
  in_proj: mamba
  out_proj: rowwise

  # Attention.
  q_proj: colwise
  k_proj: colwise
  v_proj: colwise
  o_proj: rowwise

  # Routed experts are reached only by keys with the part `experts`.
  experts: expert

  # MLP layers and shared experts. A shared expert's sum joins the routed experts' all-reduce.
  up_proj: colwise
  down_proj: rowwise

  # The router and any latent projections stay replicated. Splitting those saves a little memory,
  # and adds collectives to each MoE layer:
  # fc1_latent_proj: gather
  # fc2_latent_proj: gather
