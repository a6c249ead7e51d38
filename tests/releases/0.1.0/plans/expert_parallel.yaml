# Whole routed experts are dealt out to the ranks. The matrices stay large, which suits many narrow
# experts, but a step waits for the rank whose experts were picked most. Every rank sees every
# token, so there is no all-to-all: the layer still ends in one all-reduce.
#
#     infer plan --model MOE_MODEL --tp 8 --sharding configs/expert_parallel.yaml
tp_plan:
  experts: expert
