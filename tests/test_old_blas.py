"""The BLAS calls of TH and THC, repaired, against their definitions: on the CPU and on the simulated GPU."""

import os
import subprocess
import sys

import pytest

from tests.simgpu import simulated
from tests.support.native import torch_folder
from tests.support.sources import TORCH, needs_cuda_torch
from wheelfit.build.repairs import Repairs
from wheelfit.build.tree import patches_for
from wheelfit.catalog.load import load_catalog

OLD_SOURCE = """
#include <TH/TH.h>
#define GEMM char ta, char tb, long m, long n, long k, long lda, long ldb, long ldc, double beta
#define GEMV char t, long m, long n, long lda, double beta
extern "C" {
void cpu_gemm(GEMM, float *a, float *b, float *c) {
  THFloatBlas_gemm(ta, tb, m, n, k, 2.0f, a, lda, b, ldb, beta, c, ldc);
}
void cuda_gemm(GEMM, float *a, float *b, float *c) {
  THCudaBlas_Sgemm(state, ta, tb, m, n, k, 2.0f, a, lda, b, ldb, beta, c, ldc);
}
void batched(GEMM, const float **a, const float **b, float **c) {
  THCudaBlas_SgemmBatched(at::globalContext().getTHCState(),
                          ta, tb, m, n, k, 2, a, lda, b, ldb, beta, c, ldc, 2);
}
void strided(GEMM, float *a, float *b, float *c) {
  THCudaBlas_SgemmStridedBatched(state, ta, tb, m, n, k, 2, a, lda, 40, b, ldb, 40, beta, c, ldc, 40, 2);
}
void cpu_gemv(GEMV, double *a, double *x, double *y) { THDoubleBlas_gemv(t, m, n, 2, a, lda, x, 2, beta, y, 3); }
void cuda_gemv(GEMV, double *a, double *x, double *y) { THCudaBlas_Dgemv(state, t, m, n, 2, a, lda, x, 2, beta, y, 3); }
void cpu_ger(float *x, float *y, float *a) { THFloatBlas_ger(3, 2, 2, x, 2, y, 1, a, 4); }
void cuda_ger(float *x, float *y, float *a) { THCudaBlas_Sger(state, 3, 2, 2, x, 2, y, 1, a, 4); }
int cpu_dot(float *x, float *y) { return THFloatBlas_dot(3, x, 2, y, 1); }
int cuda_dot(float *x, float *y) { return THCudaBlas_Sdot(state, 3, x, 2, y, 1); }
void half(at::Half *a, at::Half *c) {
  THCudaBlas_Hgemm(state, 'n', 'n', 1, 1, 2, at::Half(2), a, 1, a, 2, at::Half(0), c, 1);
}
void vectors(float *x, float *y) {
  THBlas_axpy<float>(2, 10, x, 2, y, 1);
  THFloatBlas_scal(2, 3, y, 2);
  THFloatBlas_swap(1, x, 1, y + 3, 1);
  THFloatBlas_copy(2, y, 1, x + 1, 2);
}
}
"""
TRIAL = """
import ctypes, itertools, torch
library = ctypes.CDLL("./old.so")

def call(name, *values):
    kinds = {str: lambda v: ctypes.c_char(v.encode()), int: ctypes.c_long, float: ctypes.c_double}
    return library[name](*(kinds.get(type(v), lambda v: ctypes.c_void_p(v.data_ptr()))(v) for v in values))

def numbers(device, dtype=torch.float32):
    tensor = torch.randint(-9, 9, (80,)).to(dtype)
    return tensor.to(device), tensor.tolist()

def at(matrix, trans, row, column, ld, start=0):
    return matrix[start + (row + column * ld if trans == "n" else column + row * ld)]

def same(tensor, expected):
    torch.testing.assert_close(tensor.cpu(), torch.tensor(expected, dtype=tensor.dtype), equal_nan=True)

GEMMS = [("cpu_gemm", "cpu", [0]), ("cuda_gemm", "cuda", [0])]
GEMMS += [("batched", "cuda", [40, 0]), ("strided", "cuda", [0, 40])]
SHAPES = [(2, 3, 4, 5, 6, 7), (3, 2, 1, 3, 2, 3), (1, 1, 3, 3, 3, 1), (2, 2, 0, 2, 2, 2)]
for (name, device, starts), ta, tb, shape, beta in itertools.product(GEMMS, "nt", "nT", SHAPES, (0.0, 3.0)):
    m, n, k, lda, ldb, ldc = shape
    (a, A), (b, B), (c, C) = numbers(device), numbers(device), numbers(device)
    if not beta:
        c, C = torch.full((80,), float("nan")).to(device), [float("nan")] * 80
    given = [a, b, c]
    if name == "batched":
        given = [torch.tensor([each.data_ptr() + 4 * start for start in starts]).to(device) for each in given]
    call(name, ta, tb, *shape, beta, *given)
    for s, i, j in itertools.product(starts, range(m), range(n)):
        product = sum(at(A, ta, i, p, lda, s) * at(B, tb, p, j, ldb, s) for p in range(k))
        C[s + i + j * ldc] = 2 * product + (beta and beta * C[s + i + j * ldc])
    same(c, C)

for device in ("cpu", "cuda"):
    for trans, (rows, columns) in {"n": (3, 4), "t": (4, 3)}.items():
        (a, A), (x, X), (y, Y) = (numbers(device, torch.float64) for _ in range(3))
        call(f"{device}_gemv", trans, 3, 4, 5, 3.0, a, x, y)
        for i in range(rows):
            Y[3 * i] = 2 * sum(at(A, trans, i, j, 5) * X[2 * j] for j in range(columns)) + 3 * Y[3 * i]
        same(y, Y)
    (a, A), (x, X), (y, Y) = (numbers(device) for _ in range(3))
    assert call(f"{device}_dot", x, y) == sum(X[2 * i] * Y[i] for i in range(3))
    call(f"{device}_ger", x, y, a)
    for i, j in itertools.product(range(3), range(2)):
        A[i + 4 * j] += 2 * X[2 * i] * Y[j]
    same(a, A)

a = torch.tensor([3, 4, 0]).half().cuda()
call("half", a, a[2:])
same(a, [3, 4, 50])
x, y = torch.tensor([1.0, 2, 3, 4]), torch.tensor([5.0, 6, 7, 8])
call("vectors", x, y)
same(torch.stack([x, y]), [[8, 45, 3, 36], [45, 36, 21, 1]])
"""


@pytest.mark.slow
@needs_cuda_torch
def test_each_repaired_function_computes_what_the_old_one_did(tmp_path):
    (tmp_path / "old.cpp").write_text(OLD_SOURCE)
    Repairs(tmp_path, patches_for(tmp_path, TORCH, load_catalog())).by_pattern()
    torch = torch_folder()
    flags = ["-std=c++20", f"-D_GLIBCXX_USE_CXX11_ABI={int(TORCH.cxx11_abi)}", f"-I{torch}/include", f"-L{torch}/lib"]
    compile_it = ["g++", "-shared", "-fPIC", *flags, "old.cpp", "-lc10", "-ltorch_cpu", "-o", "old.so"]
    subprocess.run(compile_it, cwd=tmp_path, check=True)
    variables = {name: value for name, value in (os.environ | simulated("NVIDIA A10:86")).items() if value}
    subprocess.run([sys.executable, "-c", TRIAL], cwd=tmp_path, env=variables, check=True)
