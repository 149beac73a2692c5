// libbraid's kernels for GPUs, on the emulator, beside its kernels for CPUs.

#include "braid/bindings/c/include/braid/mhc_cuda.h"

#include <cuda_runtime_api.h>

#include <array>
#include <cstring>

#include "braid/base/dtype.h"
#include "braid/base/range.h"
#include "emulator/emulator.h"
#include "support/checks.h"

namespace braid::test {
namespace {

using Bytes = std::vector<std::byte>;

struct Operator {
  decltype(&braid_mhc_pre) forward;
  decltype(&braid_mhc_pre_backward) backward;
  decltype(&braid_mhc_cuda_pre) cuda_forward;
  decltype(&braid_mhc_cuda_pre_backward) cuda_backward;
};
constexpr std::array<Operator, 3> kOperators{
    {{braid_mhc_pre, braid_mhc_pre_backward, braid_mhc_cuda_pre, braid_mhc_cuda_pre_backward},
     {braid_mhc_post, braid_mhc_post_backward, braid_mhc_cuda_post, braid_mhc_cuda_post_backward},
     {braid_mhc_shifted, braid_mhc_shifted_backward, braid_mhc_cuda_shifted,
      braid_mhc_cuda_shifted_backward}}};

struct Operands {
  braid_mhc_inputs in;
  braid_mhc_outputs out, d_out;
  braid_mhc_gradients d_in;
};

/// Every array that an operator may take, with random numbers, in one image of memory.
class Image {
 public:
  Image(const braid_mhc_config& config, int64_t alignment, Draws& draws) {
    const int64_t t = config.tokens, n = config.streams, d = config.channels, m = n * (n + 2);
    const auto add = [&](bool is_activation, std::initializer_list<int64_t> counts) {
      const bool is_bf16 = is_activation && config.dtype == BRAID_BF16;
      for (const int64_t count : counts) {
        const int64_t width = is_bf16 ? 2 : 4;
        const int64_t offset = round_up(std::ssize(bytes) + 1, std::max(alignment, width));
        arrays_.push_back({offset, count, is_bf16});
        bytes.resize(offset + count * width);
        std::byte* to = bytes.data() + offset;
        // Numbers that bf16 holds, since only some processors round phi.
        for (const float value : draws.normals(count, 0.3)) {
          const Bf16 narrow = to_bf16(value);
          const float wide = to_float(narrow);
          std::memcpy(to, is_bf16 ? static_cast<const void*>(&narrow) : &wide, width);
          to += width;
        }
      }
    };
    for (int copy = 0; copy < 2; ++copy) {
      add(true, {t * n * d, t * d});
      add(false, {t * n, t * n, t * n * n, m * n * d, 3, m, d});
      add(true, {t * n * d, t * d});
      add(false, {t * n, t * n, t * n * n, t * (m + 1)});
    }
  }

  /// Bit i of `omitted` leaves out the gradient of output i.
  Operands at(std::byte* base, int64_t omitted = 0) const {
    auto array = arrays_.begin();
    const auto next = [&] { return static_cast<void*>(base + array++->offset); };
    const auto floats = [&] { return static_cast<float*>(next()); };
    Operands all{};
    const auto inputs = [&](auto& to) {
      to = {next(), next(), floats(), floats(), floats(), floats(), floats(), floats(), floats()};
    };
    const auto outputs = [&](braid_mhc_outputs& to) {
      to = {next(), next(), floats(), floats(), floats(), floats()};
    };
    inputs(all.in), outputs(all.out), inputs(all.d_in), outputs(all.d_out);
    all.d_out.saved = all.out.saved;
    if ((omitted & 1) != 0) all.d_out.y = nullptr;
    if ((omitted & 2) != 0) all.d_out.block_in = nullptr;
    if ((omitted & 4) != 0) all.d_out.pre = nullptr;
    if ((omitted & 8) != 0) all.d_out.post = nullptr;
    if ((omitted & 16) != 0) all.d_out.res = nullptr;
    return all;
  }

  void expect_close(const Bytes& actual, const Bytes& wanted, double tolerance) const {
    for (size_t i = 0; i < arrays_.size(); ++i) {
      EXPECT_TRUE(is_close(arrays_[i].read(actual), arrays_[i].read(wanted), tolerance))
          << "array " << i;
    }
  }

  Bytes bytes;

 private:
  struct Array {
    int64_t offset, count;
    bool is_bf16;

    std::vector<float> read(const Bytes& memory) const {
      std::vector<float> values(count);
      const std::byte* from = memory.data() + offset;
      for (int64_t i = 0; i < count; ++i) {
        values[i] = is_bf16 ? to_float(reinterpret_cast<const Bf16*>(from)[i])
                            : reinterpret_cast<const float*>(from)[i];
      }
      return values;
    }
  };
  std::vector<Array> arrays_;
};

/// A copy of an image on the current GPU, with a stream and a workspace that is not aligned.
struct OnGpu {
  OnGpu(const braid_mhc_config& config, const Image& image) : size(image.bytes.size()) {
    EXPECT_EQ(braid_mhc_cuda_workspace_size(&config, &workspace_bytes), BRAID_OK);
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    cudaMalloc(reinterpret_cast<void**>(&base), size + 1 + workspace_bytes);
    workspace = base + size + 1;
    cudaMemcpyAsync(base, image.bytes.data(), size, cudaMemcpyDefault, stream);
    cudaMemsetAsync(workspace, 0xFF, workspace_bytes, stream);
    EXPECT_EQ(cudaStreamSynchronize(stream), cudaSuccess);
  }
  ~OnGpu() { cudaFree(base), cudaStreamDestroy(stream); }

  Bytes download(cudaStream_t on) const {
    Bytes bytes(size);
    EXPECT_EQ(cudaMemcpyAsync(bytes.data(), base, size, cudaMemcpyDefault, on), cudaSuccess);
    return bytes;
  }

  size_t size, workspace_bytes = 0;
  std::byte *base = nullptr, *workspace = nullptr;
  cudaStream_t stream = nullptr;
};

TEST(LibbraidCuda, AnyCallGivesTheCpusResultsOnItsStreamWithoutWaiting) {
  for (uint64_t seed = 0; seed < 120; ++seed) {
    SCOPED_TRACE(seed);
    Draws draws(seed);
    const Operator& op = kOperators.at(seed % kOperators.size());
    const int64_t tokens = seed < 6 ? 0 : draws.between(1, 40);
    braid_mhc_config config = braid_mhc_defaults(tokens, draws.between(2, 8), draws.between(2, 9));
    config.channels *= draws.between(0, 1) == 0 ? 3 : 8;
    config.dtype = seed % 2 == 0 ? BRAID_F32 : BRAID_BF16;
    const Image image(config, draws.between(0, 1) == 0 ? 1 : 256, draws);
    const int64_t omitted = draws.between(0, 1) == 0 ? 0 : draws.between(0, 31);

    Bytes wanted = image.bytes;
    const Operands host = image.at(wanted.data(), omitted);
    size_t size = 0;
    ASSERT_EQ(braid_mhc_workspace_size(&config, &size), BRAID_OK);
    Bytes workspace(size);
    ASSERT_EQ(op.forward(&config, &host.in, &host.out, workspace.data(), size), BRAID_OK);
    ASSERT_EQ(op.backward(&config, &host.in, &host.d_out, &host.d_in, workspace.data(), size),
              BRAID_OK);

    ASSERT_EQ(cudaSetDevice(static_cast<int>(draws.between(0, 2))), cudaSuccess);
    const OnGpu gpu(config, image);
    const Operands device = image.at(gpu.base, omitted);
    cudaStream_t stream = draws.between(0, 1) == 0 ? nullptr : gpu.stream;
    emulator::allow_default_stream(stream == nullptr);
    emulator::take_counts();
    ASSERT_EQ(op.cuda_forward(&config, &device.in, &device.out, gpu.workspace, gpu.workspace_bytes,
                              stream),
              BRAID_OK)
        << braid_last_error();
    ASSERT_EQ(op.cuda_backward(&config, &device.in, &device.d_out, &device.d_in, gpu.workspace,
                               gpu.workspace_bytes, stream),
              BRAID_OK)
        << braid_last_error();
    const emulator::Counts counts = emulator::take_counts();
    EXPECT_EQ(counts.host_waits + counts.allocations, 0);
    image.expect_close(gpu.download(stream), wanted, config.dtype == BRAID_F32 ? 1e-4 : 3e-2);
    emulator::allow_default_stream(false);
  }
}

TEST(LibbraidCuda, AFaultIsNamedAndNothingIsWritten) {
  const braid_mhc_config config = braid_mhc_defaults(5, 3, 20);
  Draws draws(1);
  Image image(config, 1, draws);
  cudaSetDevice(0);
  const OnGpu gpu(config, image);
  Operands all = image.at(gpu.base);
  size_t bytes = gpu.workspace_bytes;
  const auto expect_refusal = [&](braid_status status, const std::string& cause) {
    EXPECT_EQ(braid_mhc_cuda_pre(&config, &all.in, &all.out, gpu.workspace, bytes, gpu.stream),
              status);
    EXPECT_THAT(braid_last_error(), HasSubstr("braid_mhc_cuda_pre: " + cause));
    all = image.at(gpu.base);
    bytes = gpu.workspace_bytes;
    cudaSetDevice(0);
    unsetenv("BRAID_EMULATOR_FAULT");
    EXPECT_EQ(gpu.download(gpu.stream), image.bytes);
  };
  --bytes;
  expect_refusal(BRAID_BAD_ARGUMENT, "the workspace has");
  all.in.bias = image.at(image.bytes.data()).in.bias;
  expect_refusal(BRAID_BAD_ARGUMENT, "in->bias lies in the host's memory");
  cudaSetDevice(1);
  expect_refusal(BRAID_BAD_ARGUMENT, "in->x lies on GPU 0, and the current device is GPU 1");
  for (const auto& [fault, cause] :
       {std::pair("old-driver", "the NVIDIA driver is for CUDA 12.4"),
        std::pair("sm-75", "the GPU, emulated GPU, has compute capability 7.5"),
        std::pair("launch:mhc_pack_phi", "the GPU could not launch mhc_pack_phi")}) {
    setenv("BRAID_EMULATOR_FAULT", fault, 1);
    expect_refusal(BRAID_DEVICE_ERROR, cause);
  }
}

}  // namespace
}  // namespace braid::test
