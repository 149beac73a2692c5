#include "braid/tools/bench/comm.h"

#include <iostream>
#include <nlohmann/json.hpp>
#include <utility>

#include "braid/base/log.h"
#include "braid/base/text.h"
#include "braid/base/units.h"
#include "braid/cluster/network.h"
#include "braid/comm/collectives/host.h"
#include "config_arguments.h"
#include "flags.h"
#include "job.h"

namespace braid::app {
namespace {

struct CommBenchFlags {
  std::vector<std::string> ops;
  std::vector<int64_t> sizes;
  double seconds = 0;
  bool json = false;
  Config::Comm comm;
};

std::optional<po::variables_map> take_comm_options(Arguments& arguments) {
  po::options_description options(
      "Times each collective in turn with Open MPI's own, on f32, and checks Braid's answers");
  auto add = options.add_options();
  add("minbytes,b", text()->default_value("8"), "The first size.");
  add("maxbytes,e", text()->default_value("64M"), "The largest. K, M and G are powers of 1,024.");
  add("stepfactor,f", number(8), "Each size over the one before.");
  add("op", po::value<std::vector<std::string>>(), "Only this collective; it may be repeated.");
  add("milliseconds", number(200), "The least time to spend on each line.");
  return take_options(arguments, "bench comm [OPTIONS] [--comm.key=value ...]", options);
}

int64_t size_option(const po::variables_map& values, const std::string& name) {
  const auto text = values[name].as<std::string>();
  const int64_t bytes = parse_bytes(text).value_or(0);
  if (bytes < 1 || bytes > int64_t{4} << 30)
    throw InputError("--{} {}: expected a size from 1 to 4G", name, text);
  return bytes;
}

CommBenchFlags read_comm_flags(Arguments arguments) {
  const po::variables_map values = *take_comm_options(arguments);
  CommBenchFlags request{
      .seconds = 1e-3 * static_cast<double>(within(values, "milliseconds", 0, 3'600'000)),
      .json = values.count("json") > 0};
  if (values.count("op") > 0) request.ops = values["op"].as<std::vector<std::string>>();
  const int64_t factor = within(values, "stepfactor", 2, 1 << 30);
  for (int64_t size = size_option(values, "minbytes"); size <= size_option(values, "maxbytes");
       size *= factor) {
    request.sizes.push_back(size);
  }
  if (request.sizes.empty()) throw InputError("-b is larger than -e");

  if (!arguments.empty() && !arguments[0].starts_with("--comm.")) {
    throw InputError("unknown argument {}; see 'braid bench comm --help'", arguments[0]);
  }
  arguments.insert(arguments.begin(), "bench comm");
  const std::vector<Setting> flags = parse_config_arguments(arguments).flags;
  for (const Setting& flag : flags) {
    if (!flag.key.starts_with("comm."))
      throw InputError("only comm keys apply here, not {}", flag.key);
  }
  request.comm = config::resolve({{"data.train", "synthetic"}}, flags, {"bench"}).comm;
  return request;
}

void print_line(const bench::CommTiming& t, bool json) {
  const double gigabytes_per_s = static_cast<double>(t.bytes) / t.seconds / 1e9;
  if (json) {
    std::cout << nlohmann::ordered_json{
        {"op", t.op.name},          {"bytes", t.bytes},
        {"us", 1e6 * t.seconds},    {"mpi_us", 1e6 * t.mpi_seconds},
        {"algbw", gigabytes_per_s}, {"busbw", gigabytes_per_s * t.op.bus_factor},
        {"wrong", t.wrong}};
  } else {
    std::cout << fmt::format(
        "  {:17}{:11}{:11}{:>6}{:>6}{:5}{:11.1f}{:8.2f}{:8.2f}{:7}{:11.1f}{:9.2f}", t.op.name,
        t.bytes, t.bytes / 4, "float", t.op.redop, t.op.root, 1e6 * t.seconds, gigabytes_per_s,
        gigabytes_per_s * t.op.bus_factor, t.wrong, 1e6 * t.mpi_seconds, t.mpi_seconds / t.seconds);
  }
  std::cout << '\n' << std::flush;
}

void run_comm_bench(Job& job, const CommBenchFlags& request) {
  const cluster::Network network(request.comm, job.session, job.communicator);
  const bool speaks = job.session.rank() == 0;
  if (speaks && !network.summary().empty()) log_info(network.summary());
  for (const std::string& warning : network.warnings()) {
    if (speaks) log_warning(warning);
  }
  bool needs_heading = !request.json;
  int64_t wrong = 0;
  bench::bench_comm(job.communicator, request.ops, request.sizes, request.seconds,
                    [&](const auto& timing) {
                      wrong += timing.wrong;
                      if (!speaks) return;
                      if (std::exchange(needs_heading, false)) {
                        constexpr auto kColumns =
                            "# {:17}{:>11}{:>11}{:>6}{:>6}{:>5}{:>11}{:>8}{:>8}{:>7}{:>11}{:>9}\n";
                        fmt::print("# {}\n", counted(job.session.size(), "rank"));
                        fmt::print(kColumns, "op", "size", "count", "type", "redop", "root", "time",
                                   "algbw", "busbw", "#wrong", "MPI time", "speed-up");
                        fmt::print(kColumns, "", "(B)", "(elements)", "", "", "", "(us)", "(GB/s)",
                                   "(GB/s)", "", "(us)", "");
                      }
                      print_line(timing, request.json);
                    });
  if (wrong > 0)
    throw comm::SharedError(fmt::format("{} were wrong", counted(wrong, "element")), 1);
}

}  // namespace

int bench_comm(const Arguments& arguments) {
  if (Arguments words = arguments; asks_for_help(words)) {
    if (!is_later_rank()) take_comm_options(words);
    return 0;
  }
  log_to_stderr();
  Job job;
  return job.run([&] {
    CommBenchFlags request;
    comm::agree(job.communicator, [&] { request = read_comm_flags(arguments); });
    run_comm_bench(job, request);
  });
}

}  // namespace braid::app
