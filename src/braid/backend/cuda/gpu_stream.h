#pragma once

#include <shared_mutex>
#include <span>

#include "braid/backend/cuda/runtime.h"
#include "braid/device/stream.h"

namespace braid::cuda {

class Matmuls;

/// A call that waits for the whole GPU, as freeing memory does, may spoil another thread's capture.
/// So a capture shares this mutex, and such a call takes it alone.
std::shared_mutex& capture_mutex(int ordinal);

/// A CUDA stream. It launches at once, on the calling thread, so a GPU gets all its work in program
/// order.
class GpuStream final : public Stream {
 public:
  /// The blocks of an urgent stream's kernels go first, so that a collective need not wait for a
  /// long kernel to end.
  enum class Priority : bool { Usual, Urgent };

  /// Without a tuner, every kernel takes its default candidate.
  GpuStream(int ordinal, Priority priority, Tuner* tuner = nullptr);
  ~GpuStream() override;
  GpuStream(const GpuStream&) = delete;
  GpuStream& operator=(const GpuStream&) = delete;

  /// The stream whose `launch` the calling thread is in.
  static GpuStream& current();

  void launch(std::function<void()> work) override;
  void copy(Address from, Address to, int64_t bytes) override;
  void fill_bytes(Address to, int64_t bytes, uint8_t value) override;
  EventPtr record() override;
  void wait(EventPtr event) override;
  std::function<void()> capture(std::function<void()> queue) override;

  /// Waits for the earlier work, and copies to any memory of the host.
  void download(Address from, std::span<std::byte> to);

  cudaStream_t handle() const { return handle_; }
  Matmuls& matmuls();

 private:
  int ordinal_;
  Tuner* tuner_;
  cudaStream_t handle_ = nullptr;
  std::unique_ptr<Matmuls> matmuls_;  // Made at the first matmul.
};

}  // namespace braid::cuda
