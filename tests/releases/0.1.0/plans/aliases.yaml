TP_Plan:
  layers.0.self_attn.q_proj: LOCAL_COLWISE
  layers.0.self_attn.k_proj: packed_colwise
  layers.0.self_attn.v_proj: colwise_rep
  layers.0.self_attn.o_proj: local_rowwise
  layers.0.mlp.gate_proj: colwise_gather_output
  layers.0.mlp.up_proj: replicated_with_grad_allreduce
  layers.0.mlp.down_proj: packed_rowwise
  Q_Proj: local_packed_rowwise
  k_proj: rowwise_rep
  v_proj: rowwise_split_input
  embed_tokens: embedding_rowwise
  mlp: local
  mlp.experts: moe_tp_experts
  o_proj: all_reduce
  norm: sequence_parallel
