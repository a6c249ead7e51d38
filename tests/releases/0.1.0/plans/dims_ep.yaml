sharding_source: [heuristic]
sharding_dims: [ep]
