dist_mapping: {moe_tp: 2}
