tp_plan:
  experts: rowwise
