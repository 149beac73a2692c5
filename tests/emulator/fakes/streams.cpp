// The CUDA runtime's streams, events and launches.

#include <algorithm>
#include <chrono>
#include <cstring>
#include <utility>

#include "emulator/fakes/runtime.h"
#include "emulator/grid.h"
#include "emulator/handles.h"
#include "emulator/memory.h"

namespace braid::emulator {
namespace {

/// One cudaEventRecord. Whoever waits for it is not disturbed by the next.
struct Recording {
  Clock moment;
  std::shared_ptr<std::chrono::steady_clock::time_point> time;
};

struct Event {
  Recording latest() {
    const std::lock_guard lock(mutex);
    return recording;
  }

  Gpu* gpu = nullptr;
  bool keeps_time = false;
  std::mutex mutex;
  Recording recording;
};

using Streams = Handles<cudaStream_t, Stream>;
using Events = Handles<cudaEvent_t, Event>;

/// What cudaFuncSetAttribute has allowed, which holds for one GPU only.
struct SharedLimits {
  std::mutex mutex;
  std::map<std::pair<const Gpu*, const void*>, int64_t> bytes;
};

thread_local Launch announced;
thread_local int64_t announced_bytes = 0;

void require_shape(const Launch& launch, const Gpu& gpu, dim3 grid, dim3 block) {
  if (grid.y != 1 || grid.z != 1 || block.y != 1 || block.z != 1 || grid.x < 1 ||
      grid.x > INT32_MAX || block.x < 1 || block.x > 1024) {
    fail(launch.name + " cannot have " + std::to_string(grid.x) + " blocks of " +
         std::to_string(block.x) + " threads, or a second dimension");
  }
  const std::lock_guard lock(the<SharedLimits>().mutex);
  const int64_t most =
      the<SharedLimits>().bytes.try_emplace({&gpu, launch.kernel}, 48 << 10).first->second;
  if (launch.shared_bytes < 0 || launch.shared_bytes > most) {
    fail(launch.name + " asks for " + std::to_string(launch.shared_bytes) +
         " bytes of shared memory, and may have " + std::to_string(most));
  }
}

/// Points the operands at their contents, and with them each word of the arguments that points
/// into the same allocation.
void translate(Launch& launch, const Gpu& gpu) {
  for (cuda::Operand& operand : launch.operands) {
    if (operand.bytes == 0) continue;
    const Allocation allocation = require_allocation(operand, gpu.number(), launch.name);
    operand.start = allocation.contents(operand.start);
    for (uintptr_t& word : launch.arguments) {
      if (allocation.holds(word)) word += allocation.distance;
    }
  }
}

}  // namespace

Stream stream_of(cudaStream_t handle, const char* user) {
  if (handle == nullptr && the<Settings>().allows_default_stream)
    return {&current_gpu(), current_gpu().default_stream()};
  if (handle == nullptr || handle == cudaStreamLegacy || handle == cudaStreamPerThread) {
    fail(std::string(user) + " was given a default stream");
  }
  return *Streams::find(handle, user);
}

void announce_launch(const void* kernel, Invoker invoker, int64_t argument_bytes, const char* name,
                     std::span<const cuda::Operand> operands) {
  announced = {name, kernel, invoker, {}, {operands.begin(), operands.end()}};
  announced_bytes = argument_bytes;
}

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
// These are NVIDIA's functions.
extern "C" {

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  if (least != nullptr) *least = 0;
  if (greatest != nullptr) *greatest = -5;
  return noted(current_error());
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* handle, unsigned flags) {
  if (current_error() != cudaSuccess) return noted(current_error());
  if (flags != cudaStreamNonBlocking) fail("only streams with cudaStreamNonBlocking are emulated");
  *handle = Streams::add({&current_gpu(), current_gpu().open_stream()});
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* handle, unsigned flags, int /*priority*/) {
  return cudaStreamCreateWithFlags(handle, flags);
}

cudaError_t cudaStreamDestroy(cudaStream_t handle) {
  const auto [gpu, stream] = *Streams::remove(handle);
  gpu->close_stream(stream);
  return noted(gpu->error());
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
  const auto [gpu, stream] = stream_of(handle);
  return host_wait(*gpu, gpu->end_of_stream(stream));
}

cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t event_handle, unsigned flags) {
  require_no_capture(stream_of(handle));
  const auto [gpu, stream] = stream_of(handle);
  const auto event = Events::find(event_handle);
  if (flags != cudaEventWaitDefault) return noted(cudaErrorInvalidValue);
  if (event->gpu != gpu) fail("a wait for an event of another GPU is not emulated");
  gpu->order_after(stream, event->latest().moment);
  return noted(gpu->error());
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* handle, unsigned flags) {
  if (current_error() != cudaSuccess) return noted(current_error());
  constexpr unsigned kFlags = cudaEventBlockingSync | cudaEventDisableTiming;
  if ((flags & ~kFlags) != 0) return noted(cudaErrorInvalidValue);
  const auto event = std::make_shared<Event>();
  event->gpu = &current_gpu();
  event->keeps_time = (flags & cudaEventDisableTiming) == 0;
  *handle = Events::add(event);
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t handle) {
  return noted(Events::remove(handle)->gpu->error());
}

cudaError_t cudaEventRecord(cudaEvent_t handle, cudaStream_t stream_handle) {
  require_no_capture(stream_of(stream_handle));
  const auto [gpu, stream] = stream_of(stream_handle);
  const auto event = Events::find(handle);
  if (event->gpu != gpu) return noted(cudaErrorInvalidResourceHandle);
  const auto time = std::make_shared<std::chrono::steady_clock::time_point>();
  const auto run = [time] { *time = std::chrono::steady_clock::now(); };
  const Clock moment = submit({gpu, stream}, {"cudaEventRecord", {}, run});
  const std::lock_guard lock(event->mutex);
  event->recording = {moment, event->keeps_time ? time : nullptr};
  return noted(gpu->error());
}

cudaError_t cudaEventQuery(cudaEvent_t handle) {
  require_no_capture();
  const auto event = Events::find(handle);
  const bool is_ready = event->gpu->has_reached(event->latest().moment);
  if (event->gpu->error() != cudaSuccess) return noted(event->gpu->error());
  return is_ready ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t handle) {
  const auto event = Events::find(handle);
  return host_wait(*event->gpu, event->latest().moment);
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  const auto first = Events::find(start), second = Events::find(end);
  const Recording from = first->latest(), to = second->latest();
  Gpu& gpu = *first->gpu;
  if (!from.time || !to.time || second->gpu != &gpu) return noted(cudaErrorInvalidResourceHandle);
  if (gpu.error() != cudaSuccess) return noted(gpu.error());
  if (!gpu.has_reached(from.moment) || !gpu.has_reached(to.moment)) return cudaErrorNotReady;
  *milliseconds = std::chrono::duration<float, std::milli>(*to.time - *from.time).count();
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute attribute, int value) {
  if (current_error() != cudaSuccess) return noted(current_error());
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize || value < 0) {
    return noted(cudaErrorInvalidValue);
  }
  if (value > cuda::kMostSharedBytes) {
    fail(announced.name + " asks for more shared memory than some GPUs have");
  }
  const std::lock_guard lock(the<SharedLimits>().mutex);
  the<SharedLimits>().bytes[{&current_gpu(), kernel}] = value;
  return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes, cudaStream_t handle) {
  const Stream stream = stream_of(handle);
  Gpu& gpu = *stream.gpu;
  Launch launch = std::exchange(announced, {});
  if (launch.kernel != kernel) fail("a kernel was launched without announce");
  if (&gpu != &current_gpu()) return noted(cudaErrorInvalidResourceHandle);
  if (gpu.error() != cudaSuccess) return noted(gpu.error());
  if (has_fault("sm-75")) return noted(cudaErrorNoKernelImageForDevice);
  if (has_fault("launch:", launch.name)) return noted(cudaErrorLaunchOutOfResources);

  launch.blocks = grid.x;
  launch.threads = static_cast<int>(block.x);
  launch.shared_bytes = static_cast<int64_t>(shared_bytes);
  require_shape(launch, gpu, grid, block);
  launch.arguments.resize((announced_bytes + sizeof(uintptr_t) - 1) / sizeof(uintptr_t));
  std::memcpy(launch.arguments.data(), arguments[0], announced_bytes);

  Work work{launch.name, launch.operands, [&gpu] { gpu.crash(); }};
  translate(launch, gpu);
  if (!has_fault("crash:", launch.name))
    work.run = [ready = std::move(launch)] { Grid(ready).run(); };
  submit(stream, std::move(work));
  return cudaSuccess;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

}  // namespace braid::emulator
