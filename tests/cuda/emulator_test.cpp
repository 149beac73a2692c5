#include "emulator/emulator.h"

#include <cublasLt.h>
#include <cuda_runtime_api.h>
#include <gtest/gtest.h>
#include <nccl.h>

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <cstdlib>
#include <functional>
#include <numeric>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

namespace braid::cuda {

/// In planted.cu.
cudaError_t launch_planted(std::string_view name, const float* in, float* out, int64_t count,
                           int knob, unsigned blocks, int shared_bytes, cudaStream_t stream);

namespace {

using Numbers = std::vector<float>;

Numbers counting(size_t count, float first = 0) {
  Numbers numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

/// Two streams, an event and two buffers on one GPU. `in` holds 0, 1, 2 and so on.
struct Bench {
  explicit Bench(int64_t numbers = 64, int gpu = 0) : count(numbers) {
    cudaSetDevice(gpu);
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking);
    cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
    cudaMalloc(reinterpret_cast<void**>(&in), count * 4);
    cudaMalloc(reinterpret_cast<void**>(&out), count * 4);
    upload(counting(std::min<int64_t>(count, 1024)));
  }
  ~Bench() {
    cudaFree(in), cudaFree(out);
    cudaEventDestroy(event);
    cudaStreamDestroy(stream), cudaStreamDestroy(other);
  }

  void upload(const Numbers& numbers) const {
    cudaMemcpyAsync(in, numbers.data(), numbers.size() * 4, cudaMemcpyDefault, stream);
  }
  Numbers download(cudaStream_t on) const {
    Numbers numbers(std::min<int64_t>(count, 1024));
    cudaMemcpyAsync(numbers.data(), out, numbers.size() * 4, cudaMemcpyDefault, on);
    return numbers;
  }
  cudaError_t launch(std::string_view kernel, int knob = 0, unsigned blocks = 1,
                     int shared_bytes = 4096) const {
    return launch_planted(kernel, in, out, count, knob, blocks, shared_bytes, stream);
  }
  Numbers run(std::string_view kernel, int knob = 0, unsigned blocks = 1) const {
    EXPECT_EQ(launch(kernel, knob, blocks), cudaSuccess);
    return download(stream);
  }

  int64_t count;
  cudaStream_t stream = nullptr, other = nullptr;
  cudaEvent_t event = nullptr;
  float *in = nullptr, *out = nullptr;
};

class Emulator : public testing::Test {
 protected:
  Emulator() {
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    emulator::take_counts();
    cudaSetDevice(0);
  }
  ~Emulator() override {
    emulator::set_order(emulator::Order::Lazy);
    emulator::sample_blocks(0);
    emulator::count_accesses(false);
    unsetenv("BRAID_EMULATOR_FAULT");
  }
};

TEST_F(Emulator, CatchesAMissingBarrier) {
  Numbers reversed = counting(64);
  std::ranges::reverse(reversed);
  EXPECT_EQ(Bench().run("reverse"), reversed);
  EXPECT_EQ(Bench().run("overwrite"), reversed);
  EXPECT_DEATH(Bench().run("reverse", 1), "emulator: reverse, block 0, thread 0: .* nobody has");
  EXPECT_DEATH(Bench().run("reverse", 2), "of shared memory finds what nobody has written");
  EXPECT_DEATH(Bench().run("overwrite", 1), "thread 32: a read .* races with an earlier write");
}

TEST_F(Emulator, CatchesARaceBetweenLanes) {
  EXPECT_EQ(Bench().run("swap_lanes")[2], -3);
  EXPECT_DEATH(Bench().run("swap_lanes", 1), "thread 1: a write of 2 .* with an earlier read");
}

TEST_F(Emulator, CatchesARaceBetweenBlocks) {
  EXPECT_DEATH(Bench().run("reverse", 0, 2), "block 1, thread 0: .* races with an earlier write");

  const Bench bench;
  cudaMemsetAsync(bench.out, 0, 8, bench.stream);
  EXPECT_EQ(std::bit_cast<int32_t>(bench.run("count_odd", 0, 3)[0]), 96);
  EXPECT_DEATH(bench.run("count_odd", 1, 3), "block 1, .* races with an earlier write");
}

TEST_F(Emulator, CatchesDivergence) {
  EXPECT_DEATH(Bench().run("count_odd", 3), "has returned, and thread 0 is at the sync_block of");
  EXPECT_DEATH(Bench().run("count_odd", 2), "has returned, and thread 0 is at the shuffle of");
}

TEST_F(Emulator, CatchesAnAccessOutsideTheOperands) {
  Bench bench;
  EXPECT_EQ(bench.run("copy"), counting(64));
  EXPECT_DEATH(bench.run("change_input"), "changes an operand that is only to be read");
  bench.count = 65;
  EXPECT_DEATH(bench.launch("copy"), "260 bytes that is not inside one allocation");
  bench.count = 63;
  EXPECT_DEATH(bench.run("copy", 1), "thread 62: a write .* byte 252 of operand 1 .* is outside");
}

TEST_F(Emulator, HoldsALaunchToItsLimits) {
  const Bench bench;
  EXPECT_DEATH((bench.launch("reverse", 0, 1, 252), bench.download(bench.stream)),
               "byte 252 of shared memory is outside");
  EXPECT_DEATH(bench.launch("copy", 0, 1, 50000), "50000 bytes of shared memory, and may have");
  EXPECT_DEATH(bench.launch("copy", 0, 0), "cannot have 0 blocks");
}

TEST_F(Emulator, CatchesAMisalignedVector) {
  EXPECT_EQ(Bench().run("copy_vectors", 4)[59], 63);
  EXPECT_DEATH(Bench().run("copy_vectors", 2), "a read of 16 bytes at byte 8 .* is misaligned");
}

TEST_F(Emulator, CatchesACopyThatIsNotAwaited) {
  EXPECT_EQ(Bench().run("copy_through_shared"), counting(64));
  EXPECT_DEATH(Bench().run("copy_through_shared", 1), "thread 32: .* comes before await_copies");
  EXPECT_DEATH(Bench().run("copy_through_shared", 2), "thread 1: .* races with an earlier write");
}

TEST_F(Emulator, MultipliesFragments) {
  Numbers in(512);
  for (int i = 0; i < 512; ++i) in[i] = static_cast<float>(i * i % 23 - 11);
  Numbers expected(256);
  for (int i = 0; i < 256; ++i) {
    for (int k = 0; k < 16; ++k) expected[i] += in[i / 16 * 16 + k] * in[256 + k * 16 + i % 16];
  }
  emulator::count_accesses(true);
  const Bench bench(512);
  bench.upload(in);
  Numbers result = bench.run("multiply");
  result.resize(256);
  EXPECT_EQ(result, expected);
  const emulator::KernelCounts counts = emulator::take_counts().kernels["multiply"];
  EXPECT_EQ(counts.mmas, 2);
  // Rows that are 32 bytes apart take two turns for each of the eight matrices.
  EXPECT_EQ(counts.bank_conflicts, 8);
}

TEST_F(Emulator, CountsSectorsAndBankConflicts) {
  emulator::count_accesses(true);
  const Bench bench(1024);
  for (const auto [stride, sectors, conflicts] :
       {std::array{1, 4, 0}, {2, 8, 1}, {3, 12, 0}, {32, 32, 31}}) {
    bench.run("stride", stride);
    const emulator::KernelCounts counts = emulator::take_counts().kernels["stride"];
    EXPECT_EQ(counts.read_bytes, 32 * sectors);
    EXPECT_EQ(counts.written_bytes, 128);
    EXPECT_EQ(counts.narrow_bytes, 256);
    EXPECT_EQ(counts.bank_conflicts, conflicts);
    EXPECT_FALSE(counts.reached_the_end);
  }
  bench.run("copy_vectors", 4);
  const emulator::KernelCounts counts = emulator::take_counts().kernels["copy_vectors"];
  EXPECT_EQ(counts.read_bytes, 256);
  EXPECT_EQ(counts.narrow_bytes, 0);
}

TEST_F(Emulator, SamplesTheEndsOfAHugeGrid) {
  emulator::sample_blocks(1);
  const Numbers out = Bench(int64_t{3} << 30).run("copy", 0, 3 << 24);
  EXPECT_EQ(out[63], 63);
  EXPECT_NE(out[64], 64);
  EXPECT_TRUE(emulator::take_counts().kernels.at("copy").reached_the_end);
}

TEST_F(Emulator, CatchesAMissingStreamWaitInEitherOrder) {
  for (const emulator::Order order : {emulator::Order::Lazy, emulator::Order::Eager}) {
    emulator::set_order(order);
    const Bench bench;
    cudaEventRecord(bench.event, bench.stream);
    bench.launch("copy");
    cudaStreamWaitEvent(bench.other, bench.event);
    EXPECT_DEATH(bench.download(bench.other), "missing: cudaMemcpyAsync reads what copy writes");
    EXPECT_DEATH(cudaMemsetAsync(bench.in, 0, 4, bench.other), "writes what copy reads");
    cudaEventRecord(bench.event, bench.stream);
    cudaStreamWaitEvent(bench.other, bench.event);
    EXPECT_EQ(bench.download(bench.other), counting(64));

    bench.launch("swap_lanes");
    cudaStreamSynchronize(bench.stream);
    EXPECT_EQ(bench.download(bench.other)[0], -1);
  }
}

TEST_F(Emulator, RunsWorkAsLateOrAsEarlyAsItMay) {
  for (const bool is_eager : {false, true}) {
    emulator::set_order(is_eager ? emulator::Order::Eager : emulator::Order::Lazy);
    const Bench bench;
    float* pinned = nullptr;
    cudaHostAlloc(reinterpret_cast<void**>(&pinned), 4, cudaHostAllocDefault);
    *pinned = 0;
    cudaMemcpyAsync(pinned, bench.in + 7, 4, cudaMemcpyDefault, bench.stream);
    cudaEventRecord(bench.event, bench.stream);
    cudaStreamSynchronize(bench.other);
    EXPECT_EQ(cudaEventQuery(bench.event), is_eager ? cudaSuccess : cudaErrorNotReady);
    EXPECT_EQ(*pinned, is_eager ? 7 : 0);
    cudaEventSynchronize(bench.event);
    EXPECT_EQ(*pinned, 7);
    cudaFreeHost(pinned);
  }
}

TEST_F(Emulator, CatchesTheHostInDeviceMemory) {
  const Bench bench;
  EXPECT_DEATH(std::exit(static_cast<int>(*bench.in)), "emulator: the host touched device memory");
}

TEST_F(Emulator, RefusesWhatTheRuntimeRefuses) {
  const Bench bench;
  void* pointer = nullptr;
  EXPECT_EQ(cudaMalloc(&pointer, size_t{1} << 40), cudaErrorMemoryAllocation);
  EXPECT_EQ(cudaGetLastError(), cudaErrorMemoryAllocation);
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
  EXPECT_EQ(cudaFree(bench.in + 1), cudaErrorInvalidValue);
  EXPECT_EQ(cudaMemsetAsync(bench.in, 0, 257, bench.stream), cudaErrorInvalidValue);
  EXPECT_EQ(cudaSetDevice(8), cudaErrorInvalidDevice);
  cudaEventRecord(bench.event, bench.stream);
  float time = 0;
  EXPECT_EQ(cudaEventElapsedTime(&time, bench.event, bench.event), cudaErrorInvalidResourceHandle);
  EXPECT_DEATH(cudaStreamSynchronize(nullptr), "a default stream");
  cudaSetDevice(1);
  EXPECT_EQ(bench.launch("copy"), cudaErrorInvalidResourceHandle);
}

TEST_F(Emulator, RunsAGraphOnlyWhenItIsLaunchedAndRefusesWhatBreaksACapture) {
  const Bench bench;
  cudaMemsetAsync(bench.out, 0, 256, bench.stream);
  ASSERT_EQ(cudaStreamBeginCapture(bench.stream, cudaStreamCaptureModeThreadLocal), cudaSuccess);
  bench.launch("copy");
  EXPECT_DEATH(cudaStreamSynchronize(bench.other), "a wait of the host was called by a thread");
  EXPECT_DEATH(cudaEventRecord(bench.event, bench.stream), "a stream that is being captured");
  EXPECT_DEATH(bench.upload({1}), "a copy from pageable memory");
  EXPECT_DEATH(Bench(), "an allocation was called by a thread that captures");
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  ASSERT_EQ(cudaStreamEndCapture(bench.stream, &graph), cudaSuccess);
  ASSERT_EQ(cudaGraphInstantiate(&executable, graph, 0), cudaSuccess);
  cudaGraphDestroy(graph);
  EXPECT_EQ(bench.download(bench.stream), Numbers(64));
  for (const float first : {5.0F, 9.0F}) {
    bench.upload(counting(64, first));
    cudaGraphLaunch(executable, bench.stream);
    EXPECT_EQ(bench.download(bench.stream), counting(64, first));
  }
  cudaGraphExecDestroy(executable);
}

TEST_F(Emulator, InjectsFaults) {
  setenv("BRAID_EMULATOR_FAULT", "launch:copy", 1);
  EXPECT_EQ(Bench().launch("copy"), cudaErrorLaunchOutOfResources);
  setenv("BRAID_EMULATOR_FAULT", "wrong:copy", 1);
  EXPECT_EQ(Bench().run("copy")[1], 1.0625F);

  // A crash is for good, so it gets a process of its own.
  setenv("BRAID_EMULATOR_FAULT", "crash:copy", 1);
  const auto crash = [] {
    const Bench bench;
    std::_Exit(bench.launch("copy") == cudaSuccess &&
               cudaStreamSynchronize(bench.stream) == cudaErrorIllegalAddress &&
               bench.launch("reverse") == cudaErrorIllegalAddress);
  };
  EXPECT_EXIT(crash(), testing::ExitedWithCode(1), "");
}

/// D [2, 2] = A' B + beta D, where A and B [3, 2] lie in `in` with a leading dimension of 4.
struct LtCall {
  cublasStatus_t operator()(const Bench& bench) const {
    cublasLtHandle_t library = nullptr;
    cublasLtMatmulDesc_t description = nullptr;
    cublasLtMatrixLayout_t ab = nullptr, d = nullptr;
    cublasLtMatmulPreference_t preference = nullptr;
    cublasLtCreate(&library);
    cublasLtMatmulDescCreate(&description, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    const cublasOperation_t transposed = CUBLAS_OP_T;
    cublasLtMatmulDescSetAttribute(description, CUBLASLT_MATMUL_DESC_TRANSA, &transposed, 4);
    cublasLtMatrixLayoutCreate(&ab, CUDA_R_32F, 3, 2, leading);
    cublasLtMatrixLayoutCreate(&d, d_type, 2, 2, 2);
    cublasLtMatmulPreferenceCreate(&preference);
    cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                                         &b_alignment, 4);
    cublasLtMatmulHeuristicResult_t result{};
    int found = 0;
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(library, description, ab, ab, d, d,
                                                                 preference, 1, &result, &found);
    if (status != CUBLAS_STATUS_SUCCESS) return status;
    const float alpha = 1;
    return cublasLtMatmul(library, description, &alpha, bench.in, ab, bench.in + 1, ab, &beta,
                          bench.out, d, bench.out, d, &result.algo, workspace, 0, bench.stream);
  }

  float beta = 0;
  int64_t leading = 4;
  cudaDataType d_type = CUDA_R_32F;
  uint32_t b_alignment = 4;
  void* workspace = nullptr;
};

TEST_F(Emulator, MultipliesAndRefusesAsCublasLtDoes) {
  const Bench bench(8);
  for (const float times : {1.0F, 2.0F}) {
    EXPECT_EQ(LtCall{.beta = times - 1}(bench), CUBLAS_STATUS_SUCCESS);
    Numbers result = bench.download(bench.stream);
    result.resize(4);
    EXPECT_EQ(result, (Numbers{8 * times, 32 * times, 20 * times, 92 * times}));
  }
  EXPECT_EQ(LtCall{.leading = 2}(bench), CUBLAS_STATUS_INVALID_VALUE);
  EXPECT_EQ(LtCall{.d_type = CUDA_R_16BF}(bench), CUBLAS_STATUS_NOT_SUPPORTED);
  EXPECT_EQ(LtCall{.b_alignment = 16}(bench), CUBLAS_STATUS_NOT_SUPPORTED);
  EXPECT_EQ(LtCall{.workspace = bench.out + 4}(bench), CUBLAS_STATUS_INVALID_VALUE);
}

/// Ranks are threads, and each has two communicators.
void on_ranks(int size,
              const std::function<void(int, const Bench&, std::array<ncclComm_t, 2>&)>& body) {
  std::array<ncclUniqueId, 2> ids{};
  for (ncclUniqueId& id : ids) ncclGetUniqueId(&id);
  std::vector<std::jthread> threads(size);
  for (int rank = 0; rank < size; ++rank) {
    threads[rank] = std::jthread([&, rank] {
      const Bench bench(64, rank);
      std::array<ncclComm_t, 2> comms{};
      for (int i = 0; i < 2; ++i) {
        ASSERT_EQ(ncclCommInitRank(&comms[i], size, ids[i], rank), ncclSuccess);
      }
      body(rank, bench, comms);
      for (ncclComm_t comm : comms) ncclCommDestroy(comm);
    });
  }
}

TEST_F(Emulator, MovesBytesBetweenRanks) {
  on_ranks(4, [](int rank, const Bench& bench, auto& comms) {
    float* part = bench.out + ptrdiff_t{16} * rank;
    bench.upload(counting(16, static_cast<float>((rank + 1) % 4 * 16)));
    ncclGroupStart();
    ncclSend(bench.in, 64, ncclUint8, (rank + 1) % 4, comms[0], bench.stream);
    ncclRecv(part, 64, ncclUint8, (rank + 3) % 4, comms[0], bench.stream);
    ncclGroupEnd();
    ncclAllGather(part, bench.out, 64, ncclUint8, comms[1], bench.stream);
    EXPECT_EQ(bench.download(bench.stream), counting(64));
  });
}

TEST_F(Emulator, RefusesWhatNcclRefuses) {
  const auto unequal = [](int rank, const Bench& bench, auto& comms) {
    ncclAllGather(bench.in, bench.out, 4 + rank, ncclUint8, comms[0], bench.stream);
  };
  EXPECT_DEATH(on_ranks(2, unequal), "expects . bytes of an all-gather, and rank . sends");
  const auto misplaced = [](int, const Bench& bench, auto& comms) {
    ncclAllGather(bench.out, bench.out, 4, ncclUint8, comms[0], bench.stream);
  };
  EXPECT_DEATH(on_ranks(2, misplaced), "the operands of NCCL overlap");

  ncclUniqueId id{};
  ncclGetUniqueId(&id);
  const auto join = [&](int rank) {
    ncclComm_t comm = nullptr;
    EXPECT_EQ(ncclCommInitRank(&comm, 2, id, rank), ncclInvalidUsage);
  };
  const std::jthread first(join, 0), second(join, 1);
}

TEST_F(Emulator, ReportsRanksThatWaitForEachOther) {
  // Both send first, which works only if the two streams of a GPU run at once.
  const auto crossed = [](int rank, const Bench& bench, auto& comms) {
    ncclSend(bench.in, 256, ncclUint8, 1 - rank, comms[rank], bench.stream);
    ncclRecv(bench.out, 256, ncclUint8, 1 - rank, comms[1 - rank], bench.other);
    EXPECT_EQ(bench.download(bench.other), counting(64));
  };
  on_ranks(2, crossed);
  emulator::set_order(emulator::Order::Eager);
  EXPECT_DEATH((setenv("BRAID_EMULATOR_TIMEOUT", "1", 1), on_ranks(2, crossed)), "waits in vain");
}

TEST_F(Emulator, FreesAStreamWhenItsCommunicatorIsAborted) {
  on_ranks(2, [](int rank, const Bench& bench, auto& comms) {
    if (rank == 0) {
      ncclRecv(bench.out, 4, ncclUint8, 1, comms[0], bench.stream);
      cudaEventRecord(bench.event, bench.stream);
      ncclResult_t error = ncclSuccess;
      while (ncclCommGetAsyncError(comms[0], &error), error == ncclSuccess) {
        std::this_thread::sleep_for(std::chrono::milliseconds(5));
      }
      EXPECT_EQ(error, ncclRemoteError);
      EXPECT_EQ(cudaEventQuery(bench.event), cudaErrorNotReady);
    }
    ncclCommAbort(std::exchange(comms[0], nullptr));
    EXPECT_EQ(cudaEventSynchronize(bench.event), cudaSuccess);
  });
}

}  // namespace
}  // namespace braid::cuda
