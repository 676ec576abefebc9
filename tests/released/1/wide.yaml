python: 3.11
torch: [2.8.0, 2.13.0]
cuda: [12.6, cu128]
cudnn: [bundled, 9.10]
rocm: 7.2
timeout: 20m
packages: einops>=0.8
devices:
  - cpu
  - &card {name: NVIDIA GeForce RTX 4090, price: 1600}
  - {<<: *card, count: 2, driver: 580.9}
  - [RTX 3090, RTX 3060]
  - RX 6600
  - Zeta 9
cards:
  - {name: Zeta 9, vendor: amd, architecture: gfx1300, memory: 32}
modes:
  eager: {}
  compiled: {compile: true, dtype: bf16}
exclude:
  - {cuda: 12.6, cudnn: 9.10}
  - {torch: 2.8.0, mode: compiled}
include:
  - {device: RX 5700, cuda: 13.0, torch: 2.13.0, cudnn: bundled, mode: eager, expect: fail, note: The wrong vendor}
  - {device: MTT S4000, musa: 4.2.0, mode: eager, base: registry.example.org/torch-musa:s4000, name: theirs}
  - {device: cpu, torch: 2.13.0, mode: eager, index: "https://example.org/simple", setup: touch /made, name: own}
overrides:
  - match: {device: RX 6600}
    workaround: {note: Runs gfx1030 kernels, env: {HSA_OVERRIDE_GFX_VERSION: 10.3.0}}
hosts:
  - ssh://me@gpu1
  - {address: "tcp://gpu2:2376", certs: certs, name: gpu2}
slurm: {partition: gpu, time: 30m, options: --mem=32G, devices: {RTX 4090: {gpu: rtx4090}}}
