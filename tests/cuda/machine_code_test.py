"""Reads nvcc's code for sm_90: hot kernels spill nothing, and use wide loads and tensor cores.

Usage: machine_code_test.py LIBRARY
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "apps"))
from runs import skip  # noqa: E402

WIDE_LOAD = r"\b(LDG\.E[.\w]*\.128|LDGSTS[.\w]*\.128)"
WIDE_STORE = r"\bSTG\.E[.\w]*\.128"
TENSOR_CORES = r"\bHMMA\.16816\.F32\.BF16"
SPILL = r"\b(STL|LDL)\b"
FLOAT_ATOMIC = r"\b(ATOMG?|ATOMS|REDG?)\.[.\w]*(F16|F32|F64|CAS)"

# Each pattern names at least one kernel, and every kernel that it names has these instructions.
STREAMS = [WIDE_LOAD, WIDE_STORE]
EXPECTED = {
    r"mhc::": [],
    r"mhc::post_project_forward_kernel<braid::Bf16, \d, true>": [*STREAMS, TENSOR_CORES],
    r"mhc::post_project_backward_kernel<braid::Bf16": [*STREAMS, TENSOR_CORES],
    r"mhc::(post_project|pre_norm)_forward_kernel<.*true>": STREAMS,
    r"mhc::post_project_backward_kernel": STREAMS,
    r"mhc::pre_norm_backward_kernel<.*true>": [WIDE_LOAD],
    r"attention_": [],
    r"attention_(forward|dq|dkv)_kernel": [*STREAMS, TENSOR_CORES],
    r"attention_plain_\w+_kernel<float>": STREAMS,
    r"logit_logsumexp_kernel<4>|total_partials_kernel": [WIDE_LOAD],
    r"logit_gradients_kernel<.*[48]>": STREAMS,
    r"rms_norm_forward_kernel<.*[48]>|rms_norm_backward_kernel": STREAMS,
    r"embedding_(forward|segments)_kernel": STREAMS,
    r"(gather|scatter_add)_rows_kernel": STREAMS,
    r"sum_in_order_kernel<(float|braid::Bf16)>": STREAMS,
    **{
        rf"\b{name}_kernel": STREAMS
        for name in ("fused_flat", "apply_rope", "adamw", "copy", "add_exactly")
    },
}


def kernels_of(library):
    listing = subprocess.check_output(["cuobjdump", "-sass", "-arch", "sm_90", library], text=True)
    _, *parts = re.split(r"Function : (\S+)", listing)
    names = subprocess.check_output(["c++filt", *parts[::2]], input="", text=True).splitlines()
    names = [name.replace("(anonymous namespace)::", "") for name in names]
    return dict(zip(names, parts[1::2]))


if not shutil.which("cuobjdump") or not shutil.which("nvdisasm"):
    skip("cuobjdump and nvdisasm, from CUDA's toolkit")
kernels = kernels_of(sys.argv[1])
if not kernels:
    skip("a build for sm_90")

faults = [
    f"{name} has an atomic of floats"
    for name, code in kernels.items()
    if re.search(FLOAT_ATOMIC, code)
]
for pattern, instructions in EXPECTED.items():
    named = {name: code for name, code in kernels.items() if re.search(pattern, name)}
    if not named:
        faults.append(f"no kernel is named {pattern}")
    for name, code in named.items():
        if re.search(SPILL, code):
            faults.append(f"{name} spills")
        faults += [f"{name} lacks {one}" for one in instructions if not re.search(one, code)]
assert not faults, "\n".join(faults)
