#pragma once

#include "emulator/gpu.h"

// What the parts of the fake CUDA runtime share, and what the fake libraries need of it.

namespace braid::emulator {

/// What a cudaStream_t stands for.
struct Stream {
  Gpu* gpu;
  size_t index;
};

/// Queues `work`, and returns the moment of its end. If the stream is being captured, adds it to
/// the graph instead.
Clock submit(const Stream& stream, Work work);
/// Ends the process if the calling thread is capturing, or else if any thread captures `stream`.
void require_no_capture(const char* user = __builtin_FUNCTION());
void require_no_capture(const Stream& stream, const char* user = __builtin_FUNCTION());

/// The default streams and destroyed ones end the process.
Stream stream_of(cudaStream_t handle, const char* user = __builtin_FUNCTION());

/// The GPUs that CUDA_VISIBLE_DEVICES leaves.
std::deque<Gpu>& visible_gpus();
/// The calling thread's GPU.
Gpu& current_gpu();
/// Why the calling thread cannot use its GPU, if so.
cudaError_t current_error();

/// Keeps a failure for cudaGetLastError.
cudaError_t noted(cudaError_t error);
/// Waits for `moment`, and counts that as a wait of the host.
cudaError_t host_wait(Gpu& gpu, const Clock& moment);

/// Waits for all the GPU's streams, of which none may be being captured.
cudaError_t wait_for_whole(Gpu& gpu);

/// Adds an operand to a library's work, and returns its contents. What a library writes must lie
/// apart from its other operands.
void* use(Work& work, const cuda::Operand& operand, const Gpu& gpu);

}  // namespace braid::emulator
