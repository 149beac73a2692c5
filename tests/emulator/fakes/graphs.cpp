// The CUDA runtime's graphs, as far as they are captured from one stream.

#include "emulator/fakes/runtime.h"
#include "emulator/handles.h"
#include "emulator/memory.h"

namespace braid::emulator {
namespace {

struct Graph {
  Gpu* gpu;
  std::vector<Work> nodes;
};

using Graphs = Handles<cudaGraph_t, Graph>;
using Executables = Handles<cudaGraphExec_t, Graph>;

struct Captures {
  std::mutex mutex;
  std::map<std::pair<Gpu*, size_t>, Graph> by_stream;
};

thread_local int own_captures = 0;

}  // namespace

Clock submit(const Stream& stream, Work work) {
  {
    const std::lock_guard lock(the<Captures>().mutex);
    const auto capture = the<Captures>().by_stream.find({stream.gpu, stream.index});
    if (capture != the<Captures>().by_stream.end()) {
      if (work.communicates) fail("capturing " + work.name + " is not emulated");
      capture->second.nodes.push_back(std::move(work));
      return {};
    }
  }
  update_counts([](Counts& counts) { ++counts.launches; });
  return stream.gpu->enqueue(stream.index, std::move(work));
}

void require_no_capture(const char* user) {
  if (own_captures > 0) fail(std::string(user) + " was called by a thread that captures a graph");
}

void require_no_capture(const Stream& stream, const char* user) {
  const std::lock_guard lock(the<Captures>().mutex);
  if (the<Captures>().by_stream.contains({stream.gpu, stream.index}))
    fail(std::string(user) + " was given a stream that is being captured");
}

cudaError_t wait_for_whole(Gpu& gpu) {
  {
    const std::lock_guard lock(the<Captures>().mutex);
    for (const auto& [stream, graph] : the<Captures>().by_stream) {
      if (graph.gpu == &gpu) fail("a call waited for the whole GPU while a graph was captured");
    }
  }
  return host_wait(gpu, gpu.end_of_all());
}

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
// These are NVIDIA's functions.
extern "C" {

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
  if (handle == nullptr) return noted(cudaErrorStreamCaptureUnsupported);
  if (mode != cudaStreamCaptureModeThreadLocal) fail("only thread-local capture is emulated");
  const auto [gpu, stream] = stream_of(handle);
  if (gpu->error() != cudaSuccess) return noted(gpu->error());
  const std::lock_guard lock(the<Captures>().mutex);
  if (!the<Captures>().by_stream.emplace(std::pair(gpu, stream), Graph{gpu}).second)
    return noted(cudaErrorIllegalState);
  ++own_captures;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t* graph) {
  const auto [gpu, stream] = stream_of(handle);
  if (own_captures == 0) return noted(cudaErrorStreamCaptureWrongThread);
  const std::lock_guard lock(the<Captures>().mutex);
  auto capture = the<Captures>().by_stream.extract({gpu, stream});
  if (capture.empty()) return noted(cudaErrorIllegalState);
  --own_captures;
  if (has_fault("capture")) return noted(cudaErrorStreamCaptureInvalidated);
  *graph = Graphs::add(std::move(capture.mapped()));
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph,
                                 unsigned long long flags) {
  if (flags != 0) fail("no flag of cudaGraphInstantiate is emulated");
  *executable = Executables::add(*Graphs::find(graph));
  update_counts([](Counts& counts) { ++counts.graphs; });
  return noted(current_error());
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t handle) {
  const Stream stream = stream_of(handle);
  require_no_capture(stream);
  const auto graph = Executables::find(executable);
  if (graph->gpu != stream.gpu) return noted(cudaErrorInvalidValue);
  update_counts([](Counts& counts) { ++counts.launches; });
  for (const Work& node : graph->nodes) {
    for (const cuda::Operand& operand : node.operands) {
      if (operand.bytes > 0) require_allocation(operand, stream.gpu->number(), node.name);
    }
    stream.gpu->enqueue(stream.index, node);
  }
  return noted(stream.gpu->error());
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return Graphs::remove(graph)->gpu->error(); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return Executables::remove(executable)->gpu->error();
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

}  // namespace braid::emulator
