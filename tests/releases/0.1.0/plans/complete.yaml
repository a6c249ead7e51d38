support_partial_config: false
tp_plan:
  gate: colwise
  up: colwise
  down: rowwise
  "*": gather
