# `gpumatrix plan` lists these cells, and `gpumatrix run` tests those whose device is here.
torch: 2.13.0
cuda: [12.6, 13.0]
cudnn: [bundled, 9.24]
rocm: [7.1, 7.2]

devices:
  - cpu
  - auto          # every GPU on this host
  - H100
  - RTX 4090
  - RX 7900 XTX
  - RX 6600

exclude:
  - {cuda: 12.6, cudnn: 9.24}

overrides:
  - match: {device: RX 6600}
    workaround: {note: Runs gfx1030 kernels, env: {HSA_OVERRIDE_GFX_VERSION: 10.3.0}}
