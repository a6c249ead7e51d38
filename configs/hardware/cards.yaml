# The cards and links that `--hardware` knows by name. The build compiles this file into the
# library. A hardware file can add its own in the same form; see docs/planning.md.
#
# Sources:
#   A  github.com/ai-dynamo/aiconfigurator at 095f58a5: its systems' specifications, and its
#      measurements of NCCL's all-reduce
#   B  github.com/VladislavDuma/gpu_specs at 103f3414
#   C  github.com/winston-zhang-orz/gpu-specs at 097f0fb3
#   D  github.com/astroC86/gpu-datasheet
#   E  The card's multiprocessors, times its boost clock, times 512 FLOPs on a GeForce and 1,024
#      on the others. That gives the RTX 4090 the 165 TFLOPS that are published for float32 sums

# A pair is for 2 devices and for 8. Latency is the time of an all-reduce of 16 KB. Bandwidth is
# what each device sends in one of 16 MiB, over the rest of its time.
links:
  nvlink3: {latency: [12.8us, 22.6us], bandwidth: [146GB/s, 151GB/s]} # A, on the A100
  nvlink4: {latency: [7.3us, 19us], bandwidth: [225GB/s, 285GB/s]} # A, on the H100
  nvlink5: {latency: [11us, 26.6us], bandwidth: [399GB/s, 406GB/s]} # A, on the B200
  pcie4: {latency: [7.5us, 41.7us], bandwidth: [19.9GB/s, 1.52GB/s]} # A, on the L40S
  pcie5: {latency: [7.4us, 27us], bandwidth: [36GB/s, 24GB/s]} # A, on the RTX PRO 6000
  infiniband: {latency: 10us, bandwidth: 400Gb/s, per_device: true} # A's assumptions
  # These latencies are assumed, and the bandwidths nominal.
  ethernet-100g: {latency: 20us, bandwidth: 100Gb/s}
  ethernet-25g: {latency: 30us, bandwidth: 25Gb/s}
  ethernet-10g: {latency: 30us, bandwidth: 10Gb/s}
  ethernet-1g: {latency: 100us, bandwidth: 1Gb/s}
  shared-memory: {latency: 1us, bandwidth: 5GB/s}

# Sizes in MiB are as nvidia-smi shows them. `flops` is dense BF16, with float32 sums.
cards:
  B200: &b200 {memory: 183359MiB, bandwidth: 7.7TB/s, flops: 2250TFLOPS, link: nvlink5} # A
  B200-SXM: *b200
  H200: &h200 {memory: 143771MiB, bandwidth: 4.8TB/s, flops: 989TFLOPS, link: nvlink4} # A
  H200-SXM: *h200
  H100: &h100 {memory: 81559MiB, bandwidth: 3.35TB/s, flops: 989TFLOPS, link: nvlink4} # A, B
  H100-SXM: *h100
  H100-80GB: *h100
  H100-PCIe: {memory: 81559MiB, bandwidth: 2TB/s, flops: 756TFLOPS, link: pcie5} # B
  A100: &a100 {memory: 80GiB, bandwidth: 2039GB/s, flops: 312TFLOPS, link: nvlink3} # A, C
  A100-SXM: *a100
  A100-80GB: *a100
  A100-40GB: {memory: 40GiB, bandwidth: 1555GB/s, flops: 312TFLOPS, link: nvlink3} # C
  A100-PCIe: {memory: 80GiB, bandwidth: 1935GB/s, flops: 312TFLOPS, link: pcie4} # C
  L40S: {memory: 46068MiB, bandwidth: 864GB/s, flops: 362TFLOPS, link: pcie4} # A, B
  L4: {memory: 23034MiB, bandwidth: 300GB/s, flops: 121TFLOPS, link: pcie4} # A, B
  A40: {memory: 48GB, bandwidth: 696GB/s, flops: 149.7TFLOPS, link: pcie4} # D
  A10: {memory: 23028MiB, bandwidth: 600GB/s, flops: 125TFLOPS, link: pcie4} # B, C
  RTX-PRO-6000: {memory: 97887MiB, bandwidth: 1792GB/s, flops: 468TFLOPS, link: pcie5} # A
  RTX-6000-Ada: {memory: 49140MiB, bandwidth: 960GB/s, flops: 364TFLOPS, link: pcie4} # B
  RTX-A6000: {memory: 48GiB, bandwidth: 768GB/s, flops: 155TFLOPS, link: pcie4} # E: 84, 1.8 GHz
  RTX5090: {memory: 32607MiB, bandwidth: 1792GB/s, flops: 210TFLOPS, link: pcie5} # A; E: 170, 2.41
  RTX4090: {memory: 24564MiB, bandwidth: 1008GB/s, flops: 165TFLOPS, link: pcie4} # B; E: 128, 2.52
  RTX4080-Super: {memory: 16376MiB, bandwidth: 736GB/s, flops: 104TFLOPS, link: pcie4} # B; E: 80, 2.55
  RTX4070-Ti: {memory: 12282MiB, bandwidth: 504GB/s, flops: 80TFLOPS, link: pcie4} # B; E: 60, 2.61
  RTX4060-Ti: {memory: 16380MiB, bandwidth: 288GB/s, flops: 44TFLOPS, link: pcie4} # B; E: 34, 2.54
  RTX3090: {memory: 24GiB, bandwidth: 936GB/s, flops: 71TFLOPS, link: pcie4} # E: 82, 1.70
  RTX3060: {memory: 12GiB, bandwidth: 360GB/s, flops: 25.5TFLOPS, link: pcie4} # E: 28, 1.78
