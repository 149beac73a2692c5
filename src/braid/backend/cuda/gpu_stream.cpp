#include "braid/backend/cuda/gpu_stream.h"

#include <array>
#include <atomic>
#include <mutex>
#include <utility>

#include "braid/backend/cuda/matmuls.h"
#include "braid/base/error.h"
#include "braid/base/units.h"
#include "braid/device/pointer.h"

namespace braid::cuda {
namespace {

thread_local GpuStream* current_stream = nullptr;

class GpuEvent final : public Event {
 public:
  explicit GpuEvent(int ordinal) : ordinal_(ordinal) {
    use_gpu(ordinal);
    check(cudaEventCreateWithFlags(&handle_, cudaEventDefault), "make an event");
  }
  ~GpuEvent() override {
    cudaSetDevice(ordinal_);
    cudaEventDestroy(handle_);
  }
  GpuEvent(const GpuEvent&) = delete;
  GpuEvent& operator=(const GpuEvent&) = delete;

  cudaEvent_t handle() const { return handle_; }

  bool is_ready() const override {
    use_gpu(ordinal_);
    const cudaError_t status = cudaEventQuery(handle_);
    if (status != cudaErrorNotReady) check(status, "finish its work");
    return status == cudaSuccess;
  }

  void synchronize() const override {
    use_gpu(ordinal_);
    check(cudaEventSynchronize(handle_), "finish its work");
    seen_at_ = now_seconds();
  }

  double seconds(const Event& last) const override {
    const auto& known = dynamic_cast<const GpuEvent&>(last);
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, handle_, known.handle_), "time its work");
    return known.seen_at_ - 1e-3 * milliseconds;
  }

 private:
  int ordinal_;
  cudaEvent_t handle_ = nullptr;
  mutable std::atomic<double> seen_at_ = 0;
};

}  // namespace

std::shared_mutex& capture_mutex(int ordinal) {
  static std::array<std::shared_mutex, 64> mutexes;
  return mutexes.at(ordinal % mutexes.size());
}

GpuStream::GpuStream(int ordinal, Priority priority, Tuner* tuner)
    : ordinal_(ordinal), tuner_(tuner) {
  use_gpu(ordinal);
  int least = 0;
  int greatest = 0;
  check(cudaDeviceGetStreamPriorityRange(&least, &greatest), "make a stream");
  check(cudaStreamCreateWithPriority(&handle_, cudaStreamNonBlocking,
                                     priority == Priority::Urgent ? greatest : least),
        "make a stream");
}

// A failure has been reported to whoever waited for the work.
GpuStream::~GpuStream() {
  cudaSetDevice(ordinal_);
  cudaStreamSynchronize(handle_);
  cudaStreamDestroy(handle_);
  const std::lock_guard lock(capture_mutex(ordinal_));
  matmuls_.reset();
}

GpuStream& GpuStream::current() {
  if (current_stream == nullptr) throw Error("a CUDA kernel was called outside Stream::launch");
  return *current_stream;
}

void GpuStream::launch(std::function<void()> work) {
  struct Restorer {
    GpuStream* before;
    ~Restorer() { current_stream = before; }
  };
  const Restorer restorer{std::exchange(current_stream, this)};
  LaunchScope scope(handle_);
  if (tuner_ != nullptr)
    scope.choose = [this](const Candidates& all) { tuner_->launch(*this, all); };
  use_gpu(ordinal_);
  work();
}

void GpuStream::copy(Address from, Address to, int64_t bytes) {
  if (bytes == 0) return;
  use_gpu(ordinal_);
  check(cudaMemcpyAsync(pointer(to), pointer(from), bytes, cudaMemcpyDefault, handle_),
        "copy memory");
}

void GpuStream::fill_bytes(Address to, int64_t bytes, uint8_t value) {
  if (bytes == 0) return;
  use_gpu(ordinal_);
  check(cudaMemsetAsync(pointer(to), value, bytes, handle_), "fill memory");
}

EventPtr GpuStream::record() {
  auto event = std::make_shared<GpuEvent>(ordinal_);
  check(cudaEventRecord(event->handle(), handle_), "record an event");
  return event;
}

void GpuStream::wait(EventPtr event) {
  const auto* on_gpu = dynamic_cast<const GpuEvent*>(event.get());
  if (on_gpu == nullptr) return event->synchronize();
  use_gpu(ordinal_);
  check(cudaStreamWaitEvent(handle_, on_gpu->handle(), cudaEventWaitDefault), "order its streams");
}

// Other threads go on using CUDA meanwhile, to save a checkpoint or to watch NCCL.
std::function<void()> GpuStream::capture(std::function<void()> queue) {
  constexpr std::string_view kAction = "capture a CUDA graph, which train.graphs = false avoids";
  use_gpu(ordinal_);
  const std::shared_lock lock(capture_mutex(ordinal_));
  check(cudaStreamBeginCapture(handle_, cudaStreamCaptureModeThreadLocal), kAction);
  std::exception_ptr failure;
  try {
    queue();
  } catch (...) {
    failure = std::current_exception();
  }
  cudaGraph_t captured = nullptr;
  const cudaError_t status = cudaStreamEndCapture(handle_, &captured);
  const std::unique_ptr<CUgraph_st, decltype(&cudaGraphDestroy)> graph(captured, cudaGraphDestroy);
  if (failure) std::rethrow_exception(failure);
  check(status, kAction);

  cudaGraphExec_t instantiated = nullptr;
  check(cudaGraphInstantiate(&instantiated, graph.get(), 0), kAction);
  return [this, executable = std::shared_ptr<CUgraphExec_st>(instantiated, cudaGraphExecDestroy)] {
    use_gpu(ordinal_);
    check(cudaGraphLaunch(executable.get(), handle_), "launch a CUDA graph");
  };
}

void GpuStream::download(Address from, std::span<std::byte> to) {
  use_gpu(ordinal_);
  if (!to.empty()) {
    check(cudaMemcpyAsync(to.data(), pointer(from), to.size(), cudaMemcpyDefault, handle_),
          "copy memory");
  }
  check(cudaStreamSynchronize(handle_), "finish its work");
}

Matmuls& GpuStream::matmuls() {
  if (!matmuls_) matmuls_ = std::make_unique<Matmuls>();
  return *matmuls_;
}

}  // namespace braid::cuda
