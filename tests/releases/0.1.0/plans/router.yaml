tp_plan:
  mlp.gate: ep_router
  experts.gate_up_proj: grouped_gemm
  embed: replicate
  lm_head: colwise
