#pragma once

#include <string>
#include <vector>

#include "braid/bindings/c/errors.h"
#include "braid/bindings/c/include/braid/mhc.h"
#include "braid/kernels/mhc.h"

namespace braid::c_api {

/// Which stages of the one kernel an operator runs.
struct MhcStages {
  bool enters, maps;

  bool is_shifted() const { return enters && maps; }
};
constexpr MhcStages kPre{false, true}, kPost{true, false}, kShifted{true, true};

/// A device's mHC kernels.
struct MhcKernels {
  int64_t alignment;
  kernels::MhcForwardWorkspace* forward_workspace;
  kernels::MhcBackwardWorkspace* backward_workspace;
  kernels::MhcForward* forward;
  kernels::MhcBackward* backward;
};

/// Turns one call's pointers into views, and checks them. Then the call can be launched.
class MhcCall {
 public:
  /// An array that is not empty.
  struct Array {
    const char *holder, *field;
    Range bytes;
    bool is_written;

    std::string name() const;
  };

  MhcCall(const MhcKernels& kernels, const braid_mhc_config* config, MhcStages stages);

  /// The workspace's size, with room to align it.
  int64_t workspace_bytes() const;

  /// The arguments of a forward kernel, or of a backward kernel.
  void take(const braid_mhc_inputs* in, const braid_mhc_outputs* out, void* workspace,
            size_t bytes);
  void take(const braid_mhc_inputs* in, const braid_mhc_outputs* d_out,
            const braid_mhc_gradients* d_in, void* workspace, size_t bytes);

  const std::vector<Array>& arrays() const { return arrays_; }
  void launch() const;

 private:
  enum Use : uint8_t { kRead = 0, kWritten = 1, kOptional = 2 };

  template <class Fields>
  kernels::MhcInputs inputs(const Fields* fields, const char* name, int use);
  kernels::MhcOutputs outputs(const braid_mhc_outputs* fields, const char* name, int use);
  Address aligned_workspace(void* start, size_t bytes);
  kernels::View view(bool is_used, const void* start, const char* field, DType dtype, int64_t rows,
                     int64_t columns);

  const MhcKernels& kernels_;
  const braid_mhc_config& config_;
  kernels::MhcOptions options_;
  MhcStages stages_;
  DType dtype_;
  int64_t t_, n_, d_, m_;
  const char* holder_ = nullptr;
  int use_ = kRead;
  std::vector<Array> arrays_;

  kernels::MhcInputs in_, d_in_;  // Only a backward call has `d_in_`.
  kernels::MhcOutputs out_;
  Address workspace_{};
};

}  // namespace braid::c_api
