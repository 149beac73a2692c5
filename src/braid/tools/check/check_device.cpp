#include "braid/tools/check/check_device.h"

#include "braid/check/collective_cases.h"
#include "braid/comm/collectives/host.h"
#include "braid/train/self_check.h"

namespace braid::check {
namespace {

using backend::DeviceKind;
using cluster::Route;

class DeviceCheck {
 public:
  DeviceCheck(DeviceKind kind, backend::Backend& backend, comm::Communicator& world,
              std::string only, std::function<void(const CheckLine&)> report)
      : kind_(kind),
        backend_(backend),
        world_(world),
        only_(std::move(only)),
        report_(std::move(report)) {}

  void check_kernels() {
    // Two threads, so that a CPU is compared with another order of its sums.
    const kernels::Target target = backend::target_of(kind_, DType::F32, 2);
    for (const auto make : {matmul_cases, mhc_cases, attention_cases, decoding_cases, routing_cases,
                            loss_cases, layer_cases, fused_cases, update_cases}) {
      train::compare_kernels(
          backend_, target, make(), /*repeats=*/true,
          [&](const auto& one, const auto& run) { add(one.kernel, one.variant, run); });
      flush();
    }
  }

  void check_steps() {
    for (const char* residual : {"mhc", "mhc-shifted", "mhc-lite", "hc", "dhc", "plain"}) {
      for (const char* dtype : {"f32", "bf16"}) {
        Config config = config::resolve(
            {{"data.train", "synthetic"}, {"model.residual", residual}, {"model.dtype", dtype}}, {},
            {"check"});
        config.train.device = kind_;
        add("miniature step", fmt::format("{} in {}", residual, dtype), [&] {
          try {
            return Comparison{train::check_miniature_step(config, backend_)};
          } catch (const train::WrongDevice& error) {
            return Comparison{INFINITY, error.what()};
          }
        });
      }
    }
    flush();
  }

  void check_collectives(Route::Kind route, const cluster::Abort& abort) {
    constexpr int64_t kMostElements = 20'000;
    constexpr double kTimeoutSeconds = 120;
    // With so little scratch memory, sums take several slices.
    const int64_t scratch_bytes = int64_t{world_.size()} << 14;
    Pool pool(backend_.device());
    const auto group = connect_group(route, backend_, world_,
                                     {.name = "world",
                                      .timeout_seconds = kTimeoutSeconds,
                                      .abort = abort,
                                      .scratch = pool.allocate("the terms of sums", scratch_bytes),
                                      .scratch_bytes = scratch_bytes});
    const auto make_cases = [&](comm::Collectives& collectives) {
      return collective_cases(collectives, world_.rank(), world_.size(), kMostElements);
    };
    const char* how = route == Route::kNccl ? "NCCL" : "the host";
    cluster::compare_collectives(
        *group, backend_, world_, make_cases, [&](const auto& one, const auto& run) {
          add(fmt::format("{} over {}", one.kernel, how), one.variant, run);
        });
    flush();
  }

 private:
  void add(const std::string& name, const std::string& variant,
           const std::function<Comparison()>& run) {
    if (name.find(only_) == std::string::npos) return;
    auto line = std::find_if(lines_.begin(), lines_.end(),
                             [&](const CheckLine& other) { return other.name == name; });
    if (line == lines_.end()) line = lines_.insert(line, {name});
    Comparison found;
    try {
      found = run();
    } catch (const Error& error) {
      // A GPU that has failed can do nothing more.
      throw Error("{}, {}: {}", name, variant, error.what());
    }
    ++line->cases;
    line->share_of_tolerance = std::max(line->share_of_tolerance, found.share_of_tolerance);
    if (line->fault.empty() && !found.fault.empty()) line->fault = variant + ": " + found.fault;
  }

  /// Merges the ranks' lines, and reports them.
  void flush() {
    for (CheckLine& line : std::exchange(lines_, {})) {
      // Numbers that are not negative have the order of their bits.
      line.share_of_tolerance = std::bit_cast<double>(comm::all_reduce(
          world_, {std::bit_cast<uint64_t>(line.share_of_tolerance)}, comm::Reduction::Max)[0]);
      if (world_.size() > 1 && !line.fault.empty())
        line.fault.insert(0, fmt::format("on rank {}, ", world_.rank()));
      for (const std::string& fault : comm::all_gather(world_, std::exchange(line.fault, ""))) {
        if (line.fault.empty()) line.fault = fault;
      }
      report_(line);
    }
  }

  DeviceKind kind_;
  backend::Backend& backend_;
  comm::Communicator& world_;
  std::string only_;
  std::function<void(const CheckLine&)> report_;
  std::vector<CheckLine> lines_;
};

}  // namespace

void check_device(DeviceKind kind, backend::Backend& backend, comm::Communicator& world,
                  const std::string& only, const cluster::Abort& abort,
                  const std::function<void(const CheckLine&)>& report) {
  DeviceCheck check(kind, backend, world, only, report);
  check.check_kernels();
  check.check_steps();
  if (world.size() == 1 || kind == DeviceKind::Cpu) return;
  check.check_collectives(Route::kStaged, abort);
  const Route route = cluster::choose_route(Config::Comm::Backend::Auto, false, backend, world);
  if (route.kind == Route::kNccl) return check.check_collectives(Route::kNccl, abort);
  report({"NCCL is left out, since " + route.reason});
}

}  // namespace braid::check
