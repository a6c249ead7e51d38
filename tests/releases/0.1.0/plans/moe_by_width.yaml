# Every rank holds a slice of every routed expert, so all ranks do the same work whichever experts
# a token picks. It suits a few wide experts, such as Mixtral's. The default does the same while
# each slice stays at least 128 wide; this plan does it at any --tp.
#
#     infer plan --model MOE_MODEL --tp 4 --sharding configs/moe_by_width.yaml
tp_plan:
  experts: colwise # a layer's experts take one layout, so their down projections become rowwise
