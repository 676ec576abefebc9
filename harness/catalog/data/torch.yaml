# Official torch builds for Linux on x86-64, as of 2026-12-25.
# default: the build that PyPI serves. complete: false where the list of builds is second hand or partial;
# such a release is never ruled out for lacking a build.
sources:
  - the file list and wheel metadata of torch on PyPI
  - pytorch/test-infra tools/scripts/generate_binary_build_matrix.py
  - replicate/cog pkg/config/torch_compatibility.json
  - pytorch/pytorch RELEASE.md
index: "https://download.pytorch.org/whl/{variant}"
releases:
  - versions: ["1.13.0", "1.13.1"]
    python: ["3.7", "3.8", "3.9", "3.10", "3.11"]
    cuda: ["11.6", "11.7"]
    rocm: ["5.1.1", "5.2"]
    default: "11.7"
  - versions: ["2.0.0", "2.0.1"]
    python: ["3.8", "3.9", "3.10", "3.11"]
    cuda: ["11.7", "11.8"]
    rocm: ["5.3", "5.4.2"]
    default: "11.7"
  - versions: ["2.1.0", "2.1.1", "2.1.2"]
    python: ["3.8", "3.9", "3.10", "3.11"]
    cuda: ["11.8", "12.1"]
    rocm: ["5.5", "5.6"]
    default: "12.1"
  - versions: ["2.2.0", "2.2.1", "2.2.2"]
    python: ["3.8", "3.9", "3.10", "3.11", "3.12"]
    cuda: ["11.8", "12.1"]
    rocm: ["5.6", "5.7"]
    default: "12.1"
  - versions: ["2.3.0", "2.3.1"]
    python: ["3.8", "3.9", "3.10", "3.11", "3.12"]
    cuda: ["11.8", "12.1"]
    rocm: ["5.7", "6.0"]
    default: "12.1"
  - versions: ["2.4.0", "2.4.1"]
    python: ["3.8", "3.9", "3.10", "3.11", "3.12"]
    cuda: ["11.8", "12.1", "12.4"]
    rocm: ["6.0", "6.1"]
    default: "12.1"
  - versions: ["2.5.0", "2.5.1"]
    python: ["3.9", "3.10", "3.11", "3.12", "3.13"]
    cuda: ["11.8", "12.1", "12.4"]
    rocm: ["6.1", "6.2"]
    default: "12.4"
  - versions: ["2.6.0"]
    python: ["3.9", "3.10", "3.11", "3.12", "3.13"]
    cuda: ["11.8", "12.4", "12.6"]
    rocm: ["6.1", "6.2.4"]
    default: "12.4"
  - versions: ["2.7.0", "2.7.1"]
    python: ["3.9", "3.10", "3.11", "3.12", "3.13"]
    cuda: ["11.8", "12.6", "12.8"]
    rocm: ["6.2.4", "6.3"]
    default: "12.6"
  - versions: ["2.8.0"]
    python: ["3.9", "3.10", "3.11", "3.12", "3.13"]
    cuda: ["12.6", "12.8", "12.9"]
    rocm: ["6.3", "6.4"]
    default: "12.8"
  - versions: ["2.9.0", "2.9.1"]
    python: ["3.10", "3.11", "3.12", "3.13", "3.14"]
    cuda: ["12.6", "12.8", "13.0"]
    rocm: ["6.3", "6.4"]
    default: "12.8"
  - versions: ["2.10.0"]
    python: ["3.10", "3.11", "3.12", "3.13", "3.14"]
    cuda: ["12.6", "12.8", "13.0"]
    rocm: ["7.0", "7.1"]
    default: "12.8"
  - versions: ["2.11.0"]
    python: ["3.10", "3.11", "3.12", "3.13", "3.14"]
    cuda: ["12.6", "12.8", "12.9", "13.0"]
    rocm: ["7.1", "7.2"]
    default: "13.0"
  - versions: ["2.12.0", "2.12.1"]
    python: ["3.10", "3.11", "3.12", "3.13", "3.14"]
    cuda: ["12.6", "13.0", "13.2"]
    rocm: ["7.1", "7.2"]
    default: "13.0"
  - versions: ["2.13.0"]
    python: ["3.10", "3.11", "3.12", "3.13", "3.14"]
    cuda: ["12.6", "13.0", "13.2"]
    rocm: ["7.1", "7.2"]
    default: "13.0"
  - versions: ["2.14.0", "2.14.1"]
    python: ["3.10", "3.11", "3.12", "3.13", "3.14"]
    cuda: ["12.6", "13.0", "13.2"]
    rocm: ["7.2", "7.14"]
    default: "13.0"
  - versions: ["2.15.0"]
    python: ["3.11", "3.12", "3.13", "3.14", "3.15"]
    cuda: ["13.2", "13.4"]
    rocm: ["10.0"]
    default: "13.2"
    complete: false
  - versions: ["2.16.0"]
    python: ["3.11", "3.12", "3.13", "3.14", "3.15"]
    cuda: ["13.2", "13.4"]
    rocm: []
    default: "13.2"
    complete: false
