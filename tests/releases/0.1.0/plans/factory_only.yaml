sharding_source: [factory]
