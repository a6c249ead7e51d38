tp_plan:
  layers.1: gather
  v_proj: replicate
  layers.*.self_attn: rowwise
  mlp.gate: colwise
  experts.*.w1: expert
