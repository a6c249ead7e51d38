tp_plan:
  experts: replicate
