tp_plan:
  q_proj: mla
  in_proj: delta
  "*": colwise
