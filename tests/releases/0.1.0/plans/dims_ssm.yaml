sharding_source: [heuristic]
sharding_dims: [ssm]
