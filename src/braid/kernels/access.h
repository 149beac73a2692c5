#pragma once

#include "braid/base/error.h"
#include "braid/device/pointer.h"
#include "braid/kernels/view.h"

// How the kernels reach the memory behind views and workspaces.

namespace braid::kernels {

/// Null for an absent view.
template <class T = float>
T* row(const View& view, int64_t index = 0) {
  return view ? pointer<T>(view.address) + index * view.columns : nullptr;
}

/// Calls `body` with a float or a Bf16, the type in which activations of `dtype` are stored.
template <class Body>
void with_type(DType dtype, const Body& body) {
  if (dtype == DType::F32) return body(float{});
  if (dtype == DType::BF16) return body(Bf16{});
  throw Error("kernels compute on f32 or bf16, not {}", name_of(dtype));
}

/// The floats in the widest vector of any target. Scratch rows are padded to it, so that a
/// workspace's size is the same on every processor.
constexpr int64_t kMaxLanes = 16;

/// Cuts a workspace into aligned arrays. Cutting the null address measures a layout, so one piece
/// of code gives both its size and its pointers.
class Carver {
 public:
  explicit Carver(Address base = {}) : base_(base) {}

  Address bytes(int64_t count) {
    const Address start = base_ + used_;
    used_ += round_up(count, kAlignment);
    return start;
  }
  float* floats(int64_t count) { return pointer<float>(bytes(count * size_of(DType::F32))); }
  View matrix(DType dtype, int64_t rows, int64_t columns) {
    return {bytes(rows * columns * size_of(dtype)), dtype, rows, columns};
  }
  int64_t used() const { return used_; }

 private:
  Address base_;
  int64_t used_ = 0;
};

/// The size of a Layout, whose constructor takes these arguments and then a Carver.
template <class Layout, class... Arguments>
int64_t carved_bytes(const Arguments&... arguments) {
  Carver carver;
  [[maybe_unused]] const Layout layout(arguments..., carver);
  return carver.used();
}

/// Room for a Layout for each thread.
template <class Layout>
class PerThread {
 public:
  template <class... Arguments>
  PerThread(int threads, Carver& carver, const Arguments&... arguments)
      : bytes_(carved_bytes<Layout>(arguments...)), base_(carver.bytes(threads * bytes_)) {}

  template <class... Arguments>
  Layout of(int thread, const Arguments&... arguments) const {
    Carver carver(base_ + thread * bytes_);
    return Layout(arguments..., carver);
  }

 private:
  int64_t bytes_;
  Address base_;
};

}  // namespace braid::kernels
