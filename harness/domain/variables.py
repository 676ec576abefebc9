"""Which variables may have their values published: those that steer the stack, and those that the user names."""

import re
from collections.abc import Collection, Mapping

from harness.domain.credentials import holds_credential

MASKED = "HIDDEN-VALUE"
FAMILIES = re.compile(
    r"(CUDA|CUDNN|CUBLAS(LT)?|NVIDIA|NVTE|[NRM]CCL|GLOO|HSA|HIP(BLASLT)?|ROC[MR]|ROCBLAS|MIOPEN|AMD|GPU|MUSA|MTHREADS"
    r"|(PY)?TORCH(INDUCTOR|DYNAMO)?|TRITON|ATEN|TF|XLA|JAX|G?OMP|KMP|MKL|OPENBLAS|DNNL|ONEDNN|MALLOC)_\w+"
    r"|TOKENIZERS_PARALLELISM|PYTHONHASHSEED"
)
# Anyone may make up a variable with such a prefix, so its value must also be of a kind that names nothing.
OF_A_PLACE = re.compile(r"_(ID|PIN|HOST\w*|ADDR\w*|IP|PORT|SERVER|USER|\w*NAME|HCA)(_|$)")
NUMBER = r"[0-9]{1,10}(\.[0-9]{1,3}){0,2}[kKmMgG]?"
NUMBERS = re.compile(
    rf"(?i:true|false|enabled|disabled|on|off|yes|no|all|none|auto)|[-:{{]?({NUMBER}([-,:; {{}}]+|$))*"
)
TAKES_WORDS = re.compile(
    r"_(CONF|FLAGS|MODE|POLICY|DEBUG|SUBSYS|LOGS|LEVEL|ALGO|PROTO|NET|AFFINITY|BIND|PLACES|SCHEDULE|LAYER|CBWR|CORETYPE"
    r"|ISA|INSTRUCTIONS|CAPABILITY|ARCH|ARCH_LIST|LOADING|ORDER|BACKENDS?|PLATFORMS|ALLOCATOR|ENFORCE|MATH|PARALLELISM)$"
)
WORDS = re.compile(r"([\w=:,;+^{}()\[\] -]|(?<=\d)\.(?=\d+(?![\d.])))*", re.ASCII)  # a dot only in 0.8 or 8.6
SEARCH_PATHS = ("LD_LIBRARY_PATH", "LD_PRELOAD", "CUDA_HOME", "CUDA_PATH", "ROCM_PATH", "HIP_PATH", "CC", "CXX")
PATHS = re.compile(r"[\w/.:+ -]*")
IP = re.compile(r"(?<![\w.])\d{1,3}(?:\.\d{1,3}){3}(?![\w.])|(?<![\w:])(?:[0-9a-f]{0,4}:){2,7}[0-9a-f]{1,4}(?![\w:])")


def steers(name: str, value: str) -> bool:
    if name in SEARCH_PATHS:
        return bool(PATHS.fullmatch(value))
    if not FAMILIES.fullmatch(name) or OF_A_PLACE.search(name) or holds_credential(name, value):
        return False
    takes_words = TAKES_WORDS.search(name) and not IP.search(value)
    return bool(NUMBERS.fullmatch(value) or (takes_words and WORDS.fullmatch(value)))


def private(variables: Mapping[str, str], public: Collection[str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if name not in public and not steers(name, value)}
