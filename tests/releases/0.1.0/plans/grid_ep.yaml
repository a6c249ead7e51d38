dist_mapping: {moe_ep: 2}
