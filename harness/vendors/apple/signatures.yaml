# What torch's lines mean on a Mac. signatures.yaml explains the keys.
logs:
- id: mac-intel-python
  order: 272
  pattern: incompatible architecture \(have '?(x86_64|arm64)'?, need '?(arm64|x86_64)|[rR]unning (under|in|with) Rosetta|macOS-1[0-9][\d.]*-x86_64-i386.{0,1000}Apple M\d|OS:? macOS [\d.]+ \(x86_64\)(?s:.{0,1900}?)Apple M\d
  cause: Intel (x86_64) and arm64 code are mixed on this Mac. An Intel Python runs under Rosetta, and gets no torch after 2.2.
  fix: Make a new environment with an arm64 Python, and install the packages there. `python -c "import platform; print(platform.machine())"` must print arm64.
  command: uv venv --python cpython-3.12-macos-aarch64 arm64-env && uv pip install --python arm64-env torch
  source: https://github.com/lllyasviel/stable-diffusion-webui-forge/issues/2399
  explains: [mps-old-macos, mps-not-built]
- id: mac-no-wheel
  order: 273
  pattern: (?i)torch.{0,300}(wheel for the current platform|matching platform tag)(?s:.{0,400}?)macosx_\d+_\d+_x86_64
  cause: This Python is for Intel Macs, or runs under Rosetta, and torch 2.2.2 is the last release for those.
  fix: On Apple silicon, use an arm64 Python. On an Intel Mac, run `pip install "torch==2.2.2" "numpy<2"`.
  source: https://github.com/pytorch/pytorch/issues/114602
- id: mps-old-macos
  order: 274
  pattern: (?i)MPS backend is supported on MacOS|MPS not available because the current MacOS version
  cause: >-
    macOS is older than this torch needs for MPS, whatever number the message gives. torch needs macOS 13 from 2.6 on,
    14 from 2.9 on, and 15 from 2.15 on. If `sw_vers` is new enough, an Intel Python under Rosetta or a sandbox hides the GPU.
  fix: >-
    Upgrade macOS: `softwareupdate --list-full-installers` lists what this Mac can take. Or use an older torch:
    `pip install "torch<2.15"` on macOS 14, `pip install "torch<2.9"` on macOS 13, `pip install "torch<2.6"` on macOS 12.3 or later.
  command: softwareupdate --list-full-installers
  source: https://github.com/pytorch/pytorch/pull/162921
  about: [torch]
- id: mps-bf16
  order: 275
  pattern: (?i)MPS BFloat16 is only supported on MacOS|BFloat16 is not supported on MPS|Trying to convert BFloat16 to the MPS|MPS.{0,40}bfloat16.{0,60}macOS 14
  cause: bfloat16 on MPS needs macOS 14, and torch 2.3 or later in an arm64 Python.
  fix: Upgrade to macOS 14 and run `pip install -U torch`, or load the model with torch.float16 or torch.float32.
  source: https://github.com/pytorch/pytorch/pull/119641
  explains: [no-bf16, mps-newer-macos, mps-dtype, mps-operator]
- id: mps-newer-macos
  order: 276
  pattern: >-
    (?i)(?:\bMPS\b.{0,120}?(?:supported|available)(?: natively)?|(?:supported|available) on MPS|\bMPS\b.{0,120}?Support has been added) (?:on|for|from|starting from|in) MacOS[\s_]?(?P<macos>1\d(?:\.\d)?)
  unless: (?i)MPS backend is supported on|Falling back on CPU
  cause: This operation needs macOS {macos} or newer on MPS.
  fix: Upgrade to macOS {macos} or newer, with a current torch, or run that operation on the CPU.
  command: softwareupdate --list-full-installers
  refine: quoting
  explains: [mps-operator]
- id: mps-not-built
  order: 277
  pattern: not linked with support for mps devices|PyTorch install was not built with MPS|Torch not compiled with MPS|'torch\.backends' has no attribute 'mps'|'torch' has no attribute 'mps'|device type at start of device string:? mps
  cause: This torch has no MPS. It is too old, or not the build for macOS; a Linux container on a Mac cannot reach the GPU.
  fix: On macOS itself, with an arm64 Python, run `pip install -U torch`. Anywhere else, choose another device than mps.
  source: https://docs.pytorch.org/docs/stable/notes/mps.html
  about: [torch]
- id: cuda-on-a-mac
  order: 278
  pattern: Torch not compiled with CUDA enabled|'torch\._C' has no attribute '_cuda_|deserialize object on a CUDA device|(No matching distribution found for|satisfies the requirement) (torch\w*==[\d.]+\+cu|nvidia-)|CUDA_HOME environment variable is not set|Torch is not able to use GPU|torch\.cuda\.\w+Tensor not available|Cannot (initialize|get) CUDA\b.{0,20}without ATen_cuda
  cause: The program asks for CUDA, which no Mac has. Apple's GPU is torch's `mps` device.
  fix: >-
    Use torch.device("mps") or "cpu" in place of "cuda" and .cuda(), and map_location="cpu" in torch.load. Install
    plain torch, without a +cu label or packages that need CUDA. The command finds the lines to change.
  command: grep -rnE 'cuda|\+cu[0-9]' --include='*.py' --include='*.txt' .
  source: https://docs.pytorch.org/docs/stable/notes/mps.html
  refine: on_mac
  explains: [cpu-only-torch, no-such-build]
  about: [torch]
- id: mps-float64
  order: 561
  pattern: MPS framework doesn.t support float64|Trying to convert Double to the MPS|float64.{0,30}not supported (on|by) MPS
  cause: Apple's GPU has no float64, which is NumPy's default type.
  fix: Convert to float32 before the move, as in `x.to("mps", torch.float32)`, or keep that part on the CPU. The command finds likely lines.
  command: grep -rnE 'float64|double|from_numpy' --include='*.py' .
  source: aten/src/ATen/mps/EmptyTensor.cpp in torch
  explains: [mps-dtype, mps-operator]
- id: mps-dtype
  order: 562
  pattern: (?:Trying to convert (?=\w+ to the MPS backend)|Undefined type (?=Float8))(?P<type>\w+)
  cause: MPS has no {type} in this torch and macOS.
  fix: Use float16 or float32 in its place, or the CPU. For complex types, macOS 14 and `pip install -U torch` will do; float8 has no support.
  source: https://github.com/pytorch/pytorch/issues/104191
  refine: quoting
- id: mps-channels
  order: 563
  pattern: Output channels > 65536 not supported at the MPS
  cause: MPS cannot compute so large a convolution before macOS 15.1, and some releases of torch refuse it on any macOS.
  fix: Upgrade to macOS 15.1 or newer and run `pip install -U torch`, or run that layer on the CPU. PYTORCH_ENABLE_MPS_FALLBACK does not cover it.
  source: https://github.com/pytorch/pytorch/issues/134416
  explains: [mps-operator]
- id: mps-missing-operator
  order: 564
  pattern: not (current(ly)? |yet )?implemented (for|on) (the )?MPS|Could not run '[\w:.]+' with arguments from the '(Sparse)?MPS' backend
  cause: This torch has no MPS kernel for that operator.
  fix: Set PYTORCH_ENABLE_MPS_FALLBACK=1 before Python starts, which runs it on the CPU. A newer torch may have the kernel.
  source: https://github.com/pytorch/pytorch/issues/77764
- id: mps-operator
  order: 565
  pattern: 'Error:.{0,100}(is not|not currently|not yet) supported (on|for|by) (the )?MPS|Error:? MPS.{0,30}(does not support|doesn.t support)|MPS does not support \w+ op|unsupported autocast device_type .mps|Adaptive pool MPS|does not support input type .{0,20} in MPS|nvalid type:? .torch\.mps\.|Error:? MPS:? Unsupported|[dD]evice (type )?.?mps.? (is )?not supported|requires a GPU \(not .mps|Error:.{0,60}(not supported|unsupported) (on|for|by|in) (the )?(MPS|mps)'
  cause: This torch cannot do that operation on MPS, for these types or shapes.
  fix: Run `pip install -U torch` on a current macOS. If it stays, run that operation on the CPU, or in another type.
  source: https://github.com/pytorch/pytorch/issues/77764
- id: mps-memory
  order: 638
  pattern: MPS backend out of memory|kIOGPUCommandBufferCallbackErrorOutOfMemory
  unless: 'MPS allocated: 0 bytes'
  cause: The share of the Mac's memory that MPS may use ran out.
  fix: Use a smaller batch, picture or model, or float16, and close other programs. PYTORCH_MPS_HIGH_WATERMARK_RATIO=0.0 lifts the limit, but can crash the Mac.
  source: https://docs.pytorch.org/docs/stable/mps_environment_variables.html
  explains: [gpu-memory]
- id: mps-virtual
  order: 638
  pattern: 'MPS backend out of memory \(MPS allocated: 0 bytes'
  cause: MPS could not make its first allocation. A virtual Mac, such as a hosted CI runner, shows an MPS device that it cannot use; on a real one the memory is full.
  fix: In a virtual machine, where `sysctl kern.hv_vmm_present` prints 1, use the CPU. Otherwise close other programs, or try PYTORCH_MPS_HIGH_WATERMARK_RATIO=0.0.
  command: sysctl kern.hv_vmm_present
  source: https://github.com/actions/runner-images/issues/9918
- id: mps-buffer
  order: 639
  pattern: Invalid buffer size:? [\d.]+ Gi?B|total bytes of NDArray > 2\*\*32|NDArray dimension length > INT_MAX|product of dimension sizes > 2\*\*3[12]
  cause: One tensor is larger than Metal allows for a single buffer.
  fix: Use a smaller batch, picture or sequence, or slice the attention. A newer macOS, with `pip install -U torch`, avoids it for some operators.
  source: aten/src/ATen/mps/MPSAllocator.mm in torch
- id: built-for-newer-macos
  order: 274
  pattern: (Symbol not found|Library not loaded)(?s:.{0,600}?)built for (macOS|Mac OS X) (?P<macos>\d+\.\d+)(\)| which is newer than running OS)
  cause: The library was built for macOS {macos}, and this Mac runs an older one.
  fix: Upgrade to macOS {macos} or newer, or install an older release of the package that the path names.
  command: softwareupdate --list-full-installers
  unless: Expected in:.{0,200}(libtorch|libc10|flat namespace)
  source: https://github.com/pytorch/pytorch/issues/126679
  refine: quoting
  explains: [torch-symbol]
- id: mac-half-on-the-cpu
  order: 566
  pattern: (_cpu_?|KernelImpl|_channels_last)" not implemented for 'Half
  cause: A float16 model runs on the Mac's CPU, where this torch has no such kernel.
  fix: Run `pip install -U torch` and move the model to "mps", or use float32, which is --no-half for Stable Diffusion's web UI.
  source: https://github.com/tloen/alpaca-lora/issues/308
  refine: on_mac
- id: metal-memory
  order: 637
  pattern: kIOGPUCommandBufferCallbackErrorOutOfMemory|\[(METAL|metal::malloc)\].{0,60}(Insufficient Memory|Attempting to allocate)
  unless: torch|MPS backend
  cause: The model and its context need more of the Mac's memory than Metal may use.
  fix: Use a smaller model, quantization or context, or put fewer layers on the GPU. On a Mac with memory to spare, raise iogpu.wired_limit_mb with sysctl.
  command: sysctl hw.memsize iogpu.wired_limit_mb
  source: https://github.com/ggml-org/llama.cpp/issues/1881
  explains: [mps-memory]
- id: metal-failed
  order: 752
  kind: echo
  pattern: ggml_metal\w*:? (error:? )?command buffer \d+ failed with status 5
  cause: Metal failed, and the line does not say why. Usually the model and its context do not fit the memory that it may use.
  fix: Use a smaller model, quantization or context, or put fewer layers on the GPU. On an Intel Mac, use the CPU, with -ngl 0.
  command: sysctl hw.memsize iogpu.wired_limit_mb
  source: https://github.com/ggml-org/llama.cpp/pull/6987
- id: mps-watermark
  order: 638
  pattern: invalid low watermark ratio
  cause: PYTORCH_MPS_HIGH_WATERMARK_RATIO is set below the low watermark, which torch refuses.
  fix: Remove the variable, or set PYTORCH_MPS_LOW_WATERMARK_RATIO below it.
  command: unset PYTORCH_MPS_HIGH_WATERMARK_RATIO
  source: https://github.com/kohya-ss/sd-scripts/issues/603
- id: mps-threads
  order: 752
  kind: echo
  pattern: A command encoder is already encoding to this command buffer|handler provided after commit call|_status < MTLCommandBufferStatusCommitted|commit an already committed command buffer
  cause: Metal's command buffer was used out of turn. Usually several threads run MPS work at once, which torch does not make safe.
  fix: Keep all MPS work on one thread or behind one lock, and run `pip install -U torch`.
  source: https://github.com/pytorch/pytorch/pull/197836
- id: mps-fork
  order: 640
  pattern: \+\[(MPS|MTL)\w+ initialize\] may have been in progress in another thread when fork
  cause: A forked process used Metal, which macOS does not allow.
  fix: Start the workers with multiprocessing's "spawn" method, or use MPS in the main process alone. The command finds likely lines.
  command: grep -rnE 'fork|multiprocessing' --include='*.py' .
- id: metal-aborted
  order: 753
  kind: echo
  pattern: command buffer exited with error status|\[METAL\] Command buffer execution failed|kIOGPUCommandBufferCallbackError(Timeout|Hang|ImpactingInteractivity|PageFault|InnocentVictim)
  cause: macOS aborted work on the GPU. Usually it ran too long or memory was short; else a kernel is at fault.
  fix: Use a smaller batch, picture or model, and close other programs. Upgrade macOS, and torch or MLX.
  command: sw_vers; memory_pressure | tail -1
- id: mps-assertion
  order: 754
  kind: echo
  pattern: MPS\w+\.mm:\d+:? failed assertion|failed assertion .\[MPS|error:? 'mps\.\w+' op |INTERNAL ASSERT FAILED at \S*/mps/|Failed to create metal library|LLVM ERROR:? Failed to infer result type
  cause: An internal check of MPS failed. Usually this torch or macOS has a fault in one operator, for these shapes or types.
  fix: Run `pip install -U torch` on a current macOS. If it stays, try float32 and .contiguous() inputs, or run that part on the CPU, which also tells whether the program is at fault.
  source: https://github.com/pytorch/pytorch/issues/96153
- id: mps-mixed-types
  order: 711
  kind: unrelated
  pattern: Placeholder storage has not been allocated on MPS|input types 'tensor<.{0,80}are not broadcast compatible
  cause: The program gives MPS a tensor that is still on the CPU, or mixes float16 with float32.
  fix: Move the model and all its inputs to the same device and type, with `.to("mps", torch.float32)`.
  explains: [mps-assertion]
- id: mps-fallback
  order: 731
  kind: harmless
  pattern: not currently supported on the MPS backend and will fall back
  cause: This warning is harmless. One operator runs on the CPU, which only costs time.
  fix: No change is needed.
