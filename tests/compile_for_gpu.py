"""Compile every Triton kernel for an H100; this needs a process that is not interpreting Triton."""

from itertools import repeat

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from torchborg.kernels import cuda, cuda_loops, cuda_mesh

SIZES = {"n_x": 240, "n_y": 192, "n_z": 160, "n_rows": 192, "row_size": 160, "block": cuda.BLOCK}
SCALARS = {"count": "i32", "n_slabs": "i32", "first_slab": "i32", "first_plane": "i32", "softening": "fp32"}
ONE_FIELD, UNWARPED = {"second": None, "second_out": None}, {"warp": None, "on_warp": None}
VARIANTS = [
    *(
        (kernel, {"adjoint": adjoint} | options)
        for adjoint in (False, True)
        for kernel, options in (
            (cuda_loops.lattice_particles, ONE_FIELD | UNWARPED | {"softened": True, "supersampling": 2}),
            (cuda_loops.lattice_particles, ONE_FIELD | {"needed": None, "softened": False, "supersampling": 2}),
            (cuda_loops.lattice_particles, UNWARPED | {"needed": None, "softened": False, "supersampling": 1}),
            (cuda_loops.loose_particles, {}),
        )
    ),
    (cuda_mesh.deposit, {"charges": None}),
    (cuda_mesh.deposit, {}),
    (cuda_mesh.step, {"on_moves": None, "on_velocities": None}),
    (cuda_mesh.step, {}),
]

for (kernel, switches), dtype in [*zip(VARIANTS, repeat("fp32")), *zip(VARIANTS[1::4], repeat("fp64"))]:
    constants = {name: value for name, value in (SIZES | switches).items() if name in kernel.arg_names}
    signature = {
        name: "constexpr" if name in constants else SCALARS.get(name, f"*{dtype}") for name in kernel.arg_names
    }
    compiled = triton.compile(ASTSource(kernel, signature, constants), target=GPUTarget("cuda", 90, 32))
    assert compiled.asm["cubin"]
    assert kernel.cache_key
    assert ("f64" in compiled.asm["ptx"]) == (dtype == "fp64"), "float32 was widened"
    print("compiled", kernel.__name__, dtype, switches)
