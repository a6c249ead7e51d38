sharding_source: [heuristic]
sharding_dims: [tp]
