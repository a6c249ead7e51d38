# Every projection splits its outputs, and an all-gather joins them. No matrix product is summed
# across ranks, but it takes many more collectives than the default, and every rank keeps the whole
# KV cache. Use it as a baseline, or to rule the all-reduce out when a result looks wrong.
#
#     infer plan --tp 4 --sharding configs/gather_only.yaml
tp_plan:
  "*": gather # it never reaches the embedding, a router or routed experts
