# Both at once: the routed experts are dealt out to two groups of ranks, and each group splits its
# own by width. `--moe-ep 2` does the same without a file.
#
#     infer plan --model MOE_MODEL --tp 8 --sharding configs/moe_grid.yaml
dist_mapping:
  moe_ep: 2 # moe_tp is then --tp / 2, so --tp must be even
