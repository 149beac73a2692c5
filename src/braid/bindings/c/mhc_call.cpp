#include "braid/bindings/c/mhc_call.h"

#include <limits>

#include "braid/device/pointer.h"

namespace braid::c_api {
namespace {

using kernels::View;

kernels::MhcOptions options_of(const braid_mhc_config& config) {
  constexpr float kMost = std::numeric_limits<float>::max();
  within(config.tokens, 0, INT32_MAX, "tokens");
  within(config.channels, 1, 1 << 24, "channels");
  within(config.threads, 1, 1024, "threads");
  if (config.dtype != BRAID_F32 && config.dtype != BRAID_BF16)
    throw InputError("dtype is {}, not BRAID_F32 or BRAID_BF16", config.dtype);
  if (!(config.clamp_min < config.clamp_max) && (config.clamp_min != 0 || config.clamp_max != 0))
    throw InputError("clamp_min is {}, not below clamp_max, {}", config.clamp_min,
                     config.clamp_max);
  return {static_cast<int>(
              within(config.streams, kernels::kMinStreams, kernels::kMaxStreams, "streams")),
          within(config.iters, 1, 1000, "iters"),
          within(config.hc_eps, 0, kMost, "hc_eps"),
          within(config.norm_eps, 0, kMost, "norm_eps"),
          config.clamp_min,
          config.clamp_max,
          config.constrained != 0};
}

}  // namespace

std::string MhcCall::Array::name() const {
  return holder == nullptr ? field : fmt::format("{}->{}", holder, field);
}

MhcCall::MhcCall(const MhcKernels& kernels, const braid_mhc_config* config, MhcStages stages)
    : kernels_(kernels),
      config_(required(config, "config")),
      options_(options_of(config_)),
      stages_(stages),
      dtype_(config_.dtype == BRAID_F32 ? DType::F32 : DType::BF16),
      t_(config_.tokens),
      n_(config_.streams),
      d_(config_.channels),
      m_(n_ * (n_ + 2)) {}

int64_t MhcCall::workspace_bytes() const {
  const kernels::MhcInputs in{.x = {{}, dtype_, t_, n_ * d_},
                              .out = {{}, dtype_, t_, d_},
                              .phi = {{}, DType::F32, m_, n_ * d_}};
  return kernels_.alignment + std::max(kernels_.forward_workspace(options_, in, config_.threads),
                                       kernels_.backward_workspace(options_, in, config_.threads));
}

/// The views of the inputs, or of the inputs' gradients.
template <class Fields>
kernels::MhcInputs MhcCall::inputs(const Fields* fields, const char* name, int use) {
  const Fields& f = required(fields, holder_ = name);
  use_ = use;
  return {view(true, f.x, "x", dtype_, t_, n_ * d_),
          view(stages_.enters, f.out, "out", dtype_, t_, d_),
          view(stages_.enters, f.post, "post", DType::F32, t_, n_),
          view(stages_.enters, f.res, "res", DType::F32, t_, n_ * n_),
          view(stages_.is_shifted(), f.pre, "pre", DType::F32, t_, n_),
          view(stages_.maps, f.phi, "phi", DType::F32, m_, n_ * d_),
          view(stages_.maps, f.alpha, "alpha", DType::F32, 3, 1),
          view(stages_.maps, f.bias, "bias", DType::F32, m_, 1),
          view(stages_.is_shifted(), f.gain, "gain", DType::F32, d_, 1)};
}

kernels::MhcOutputs MhcCall::outputs(const braid_mhc_outputs* fields, const char* name, int use) {
  const braid_mhc_outputs& f = required(fields, holder_ = name);
  use_ = use;
  kernels::MhcOutputs views{view(stages_.enters, f.y, "y", dtype_, t_, n_ * d_),
                            view(stages_.is_shifted(), f.pre, "pre", DType::F32, t_, n_),
                            view(stages_.maps, f.post, "post", DType::F32, t_, n_),
                            view(stages_.maps, f.res, "res", DType::F32, t_, n_ * n_),
                            view(stages_.maps, f.block_in, "block_in", dtype_, t_, d_)};
  use_ ^= kOptional;  // `saved` is optional exactly where the other outputs are required.
  views.saved = view(stages_.maps, f.saved, "saved", DType::F32, t_, m_ + 1);
  return views;
}

Address MhcCall::aligned_workspace(void* start, size_t bytes) {
  const int64_t needed = workspace_bytes();
  if (bytes < static_cast<size_t>(needed))
    throw InputError("the workspace has {} bytes, and needs {}", bytes, needed);
  holder_ = nullptr;
  use_ = kWritten;
  const Address address = view(true, start, "workspace", DType::U8, needed, 1).address;
  return Address{
      static_cast<uintptr_t>(round_up(static_cast<int64_t>(address), kernels_.alignment))};
}

View MhcCall::view(bool is_used, const void* start, const char* field, DType dtype, int64_t rows,
                   int64_t columns) {
  if (!is_used || (start == nullptr && (use_ & kOptional) != 0)) return {};
  const View result{address_of(start), dtype, rows, columns};
  const Array own{holder_, field,
                  Range{0, result.bytes()}.shifted(static_cast<int64_t>(result.address)),
                  (use_ & kWritten) != 0};
  if (own.bytes.empty()) return result;
  if (start == nullptr) throw InputError("{} is NULL", own.name());
  if (own.bytes.begin % size_of(dtype) != 0)
    throw InputError("{} is not aligned for {}", own.name(), name_of(dtype));
  for (const Array& other : arrays_) {
    if ((own.is_written || other.is_written) && !intersect(own.bytes, other.bytes).empty())
      throw InputError("{} overlaps {}", own.name(), other.name());
  }
  arrays_.push_back(own);
  return result;
}

void MhcCall::take(const braid_mhc_inputs* in, const braid_mhc_outputs* out, void* workspace,
                   size_t bytes) {
  in_ = inputs(in, "in", kRead);
  out_ = outputs(out, "out", kWritten);
  workspace_ = aligned_workspace(workspace, bytes);
}

void MhcCall::take(const braid_mhc_inputs* in, const braid_mhc_outputs* d_out,
                   const braid_mhc_gradients* d_in, void* workspace, size_t bytes) {
  in_ = inputs(in, "in", kRead);
  out_ = outputs(d_out, "d_out", kOptional);
  d_in_ = inputs(d_in, "d_in", kWritten);
  workspace_ = aligned_workspace(workspace, bytes);
}

void MhcCall::launch() const {
  if (d_in_.x) return kernels_.backward(options_, in_, out_.saved, out_, d_in_, workspace_);
  kernels_.forward(options_, in_, out_, workspace_);
}

}  // namespace braid::c_api
