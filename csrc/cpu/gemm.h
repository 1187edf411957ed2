// Float32 matrix products for the fused kernels.
#pragma once

#include "parallel.h"

namespace vrk::VRK_ISA {

// Element (i, j) is data[i * row_stride + j * column_stride]. One of the strides is 1.
struct Matrix {
  const float* data;
  Index row_stride, column_stride = 1;

  Matrix transposed() const { return {data, column_stride, row_stride}; }
  Matrix from(Index i, Index j) const {
    return {data + i * row_stride + j * column_stride, row_stride, column_stride};
  }
};

// c[m, n] = a[m, k] b[k, n], or with `accumulate`, c += a b.
struct Product {
  Index m, n, k;
  Matrix a, b;
  float* c;
  Index c_stride;
  bool accumulate = false;
};

// On the calling thread.
void multiply(const Product& product);

// Independent products, shared among the team.
void multiply(const Team& team, const Product* products, Index count);

inline void multiply(const Team& team, std::initializer_list<Product> products) {
  multiply(team, products.begin(), static_cast<Index>(products.size()));
}

}  // namespace vrk::VRK_ISA
