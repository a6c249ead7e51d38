args:
  transforms:
    detect_sharding:
      sharding_source: [custom]
      custom_sharding_config:
        tp_plan:
          up: colwise
