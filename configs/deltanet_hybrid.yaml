# Qwen3.5, Qwen3.6 and Qwen3-Next: two all-reduces a layer, as in a plain transformer.
#
#     infer plan --model QWEN_MODEL --tp 4 --sharding configs/deltanet_hybrid.yaml
#
# A dense model gets a warning for the rule on experts, which you can delete.
tp_plan:
  # Gated DeltaNet. This key reaches in_proj_qkv, _z, _b and _a, and Qwen3-Next's _qkvz and _ba.
  # A rank gets some value heads, with their key heads, their channels of the convolution and their
  # state. With more ranks than key heads, those that share one each compute its q and k.
  in_proj: delta
  out_proj: rowwise

  # transformers gathers every projection instead. That gives the same answer, but each rank then
  # keeps all of the state and repeats the recurrence:
  # linear_attn: gather

  # Attention. q_proj holds each head's gate, which follows the head.
  q_proj: colwise
  k_proj: colwise
  v_proj: colwise
  o_proj: rowwise

  # Routed experts are reached only by keys with the part `experts`.
  experts: expert

  # The MLP, or the shared expert, whose sum joins the routed experts' all-reduce. The router and
  # shared_expert_gate stay replicated.
  gate_proj: colwise
  up_proj: colwise
  down_proj: rowwise
