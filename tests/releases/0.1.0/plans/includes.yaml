transforms:
  detect_sharding:
    custom_sharding_config: my_plan.yaml
