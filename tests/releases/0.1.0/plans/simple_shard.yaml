simple_shard_only: true
tp_plan:
  down: rowwise
