tp_plan:
  gate: colwise
  up: colwise
  down: rowwise
  "*": gather
