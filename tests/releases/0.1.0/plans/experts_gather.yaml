tp_plan:
  experts: gather
