#pragma once

#include <initializer_list>
#include <vector>

#include "braid/backend/cuda/kernels/simt.h"
#include "braid/backend/cuda/tiling/tilings.h"
#include "braid/device/pointer.h"
#include "braid/kernels/view.h"

namespace braid::cuda {

/// One launch of a kernel. Its pointers all come from `reads` and `writes`, so the emulator knows
/// what it may touch.
class KernelCall {
 public:
  explicit KernelCall(const char* name) : name_(name) {}

  /// The pointer to an operand that the kernel only reads. Null for an absent view.
  template <class T = float>
  const T* reads(const kernels::View& view) {
    return note<T>(view, false);
  }
  /// The pointer to an operand that the kernel writes, and may read too.
  template <class T = float>
  T* writes(const kernels::View& view) {
    return note<T>(view, true);
  }

  /// A launch with no blocks does nothing.
  template <class Arguments>
  void launch(void (*kernel)(Arguments), int64_t blocks, int threads, int64_t shared_bytes,
              Arguments arguments) const {
    static_assert(std::is_trivially_copyable_v<Arguments> && sizeof(Arguments) <= 4096);
    if (blocks == 0) return;
#if !defined(__CUDACC__) && __has_builtin(__builtin_clear_padding)
    // The emulator would take an int and the stale bytes behind it for a pointer.
    __builtin_clear_padding(&arguments);
#endif
    announce(kernel, name_, operands_);
    launch_grid(name_, reinterpret_cast<const void*>(kernel), blocks, threads, shared_bytes,
                &arguments);
  }

 private:
  template <class T>
  T* note(const kernels::View& view, bool is_written) {
    if (!view) return nullptr;
    operands_.push_back({pointer(view.address), view.bytes(), is_written});
    return pointer<T>(view.address);
  }

  const char* name_;
  std::vector<Operand> operands_;
};

/// Calls `launch` with the tiling that is chosen for the problem.
template <class Tiling, class Launch>
void launch_tuned(const Tilings<Tiling>& tilings, const Launch& launch) {
  launch_chosen(
      {tilings.problem, tilings.names, [&](size_t index) { launch(tilings.all[index]); }});
}

/// Whether every row of every view begins at a multiple of 16 bytes.
inline bool rows_are_aligned(std::initializer_list<kernels::View> views) {
  for (const kernels::View& view : views) {
    const auto row_bytes = static_cast<uintptr_t>(view.columns * size_of(view.dtype));
    if ((static_cast<uintptr_t>(view.address) | row_bytes) % 16 != 0) return false;
  }
  return true;
}

}  // namespace braid::cuda
