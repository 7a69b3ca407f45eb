// The BLAS functions of TH and THC, which torch no longer has, done by ATen. Added by wheelfit.
//
// Each takes the kind of device, and then the old function's arguments. Matrices are stored by columns.
#ifndef WHEELFIT_TH_BLAS_H
#define WHEELFIT_TH_BLAS_H

#include <ATen/ATen.h>

namespace th_blas {

// Return a tensor over memory that it does not own.
template <typename T>
at::Tensor view_of(at::DeviceType on, const T *data, at::IntArrayRef sizes, at::IntArrayRef strides) {
  const auto options = at::TensorOptions(on).dtype(caffe2::TypeMeta::Make<T>());
  for (const int64_t size : sizes) {
    if (size == 0) return at::empty(sizes, options);  // its pointer may be null
  }
  return at::from_blob(const_cast<T *>(data), sizes, strides, options);
}

template <typename T>
at::Tensor vector_of(at::DeviceType on, const T *data, int64_t size, int64_t step) {
  return view_of(on, data, {size}, {size == 1 ? 1 : step});
}

inline bool is_transposed(char trans) { return trans != 'n' && trans != 'N'; }

// Return a matrix that has these rows and columns once `trans` is applied.
template <typename T>
at::Tensor matrix_of(at::DeviceType on, char trans, const T *data, int64_t rows, int64_t columns, int64_t ld) {
  if (is_transposed(trans)) return matrix_of(on, 'n', data, columns, rows, ld).t();
  return view_of(on, data, {rows, columns}, {1, columns == 1 ? rows : ld});
}

template <typename T>
void swap(at::DeviceType on, int64_t n, T *x, int64_t incx, T *y, int64_t incy) {
  const at::Tensor old_x = vector_of(on, x, n, incx).clone();
  vector_of(on, x, n, incx).copy_(vector_of(on, y, n, incy));
  vector_of(on, y, n, incy).copy_(old_x);
}

template <typename T>
void scal(at::DeviceType on, int64_t n, at::Scalar alpha, T *x, int64_t incx) {
  if (alpha.toDouble() == 0) {
    vector_of(on, x, n, incx).zero_();  // it may hold NaN
  } else {
    vector_of(on, x, n, incx).mul_(alpha);
  }
}

template <typename T>
void copy(at::DeviceType on, int64_t n, const T *x, int64_t incx, T *y, int64_t incy) {
  vector_of(on, y, n, incy).copy_(vector_of(on, x, n, incx));
}

template <typename T>
void axpy(at::DeviceType on, int64_t n, at::Scalar alpha, const T *x, int64_t incx, T *y, int64_t incy) {
  vector_of(on, y, n, incy).add_(vector_of(on, x, n, incx), alpha);
}

template <typename T>
T dot(at::DeviceType on, int64_t n, const T *x, int64_t incx, const T *y, int64_t incy) {
  const at::Tensor product = vector_of(on, x, n, incx).dot(vector_of(on, y, n, incy));
  return product.item<T>();
}

template <typename T>
void gemv(at::DeviceType on, char trans, int64_t m, int64_t n, at::Scalar alpha, const T *a, int64_t lda, const T *x,
          int64_t incx, at::Scalar beta, T *y, int64_t incy) {
  const int64_t rows = is_transposed(trans) ? n : m;
  const int64_t columns = is_transposed(trans) ? m : n;
  const at::Tensor matrix = matrix_of(on, trans, a, rows, columns, lda);
  vector_of(on, y, rows, incy).addmv_(matrix, vector_of(on, x, columns, incx), beta, alpha);
}

template <typename T>
void ger(at::DeviceType on, int64_t m, int64_t n, at::Scalar alpha, const T *x, int64_t incx, const T *y, int64_t incy,
         T *a, int64_t lda) {
  matrix_of(on, 'n', a, m, n, lda).addr_(vector_of(on, x, m, incx), vector_of(on, y, n, incy), 1, alpha);
}

template <typename T>
void gemm(at::DeviceType on, char transa, char transb, int64_t m, int64_t n, int64_t k, at::Scalar alpha, const T *a,
          int64_t lda, const T *b, int64_t ldb, at::Scalar beta, T *c, int64_t ldc) {
  const at::Tensor left = matrix_of(on, transa, a, m, k, lda);
  const at::Tensor right = matrix_of(on, transb, b, k, n, ldb);
  matrix_of(on, 'n', c, m, n, ldc).addmm_(left, right, beta, alpha);
}

template <typename T>
void gemmStridedBatched(at::DeviceType on, char transa, char transb, int64_t m, int64_t n, int64_t k, at::Scalar alpha,
                        const T *a, int64_t lda, int64_t stride_a, const T *b, int64_t ldb, int64_t stride_b,
                        at::Scalar beta, T *c, int64_t ldc, int64_t stride_c, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    gemm(on, transa, transb, m, n, k, alpha, a + i * stride_a, lda, b + i * stride_b, ldb, beta, c + i * stride_c, ldc);
  }
}

// The lists of matrices lie on the device. Reading them waits for the kernel that wrote them.
template <typename T>
void gemmBatched(at::DeviceType on, char transa, char transb, int64_t m, int64_t n, int64_t k, at::Scalar alpha,
                 const T *const *a, int64_t lda, const T *const *b, int64_t ldb, at::Scalar beta, T *const *c,
                 int64_t ldc, int64_t count) {
  const auto list_of = [&](const void *list) { return vector_of(on, static_cast<const int64_t *>(list), count, 1); };
  const at::Tensor lists = at::stack({list_of(a), list_of(b), list_of(c)}).cpu();
  T *const *matrices = static_cast<T *const *>(lists.data_ptr());
  for (int64_t i = 0; i < count; i++) {
    gemm(on, transa, transb, m, n, k, alpha, matrices[i], lda, matrices[count + i], ldb, beta, matrices[2 * count + i], ldc);
  }
}

}  // namespace th_blas

#endif
