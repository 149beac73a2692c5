#include <cstring>
#include <fstream>
#include <set>
#include <sstream>

#include "support/checks.h"
#include "support/files.h"

namespace braid::test {
namespace {

using Names = std::set<std::string>;

/// A folder may include itself, and the rows above its own.
const std::vector<Names> kRows{{"base"},
                               {"device"},
                               {"planner", "kernels", "data"},
                               {"comm"},
                               {"backend"},
                               {"graph", "check", "bindings"},
                               {"ops", "executor"},
                               {"passes", "optim", "parallel"},
                               {"model", "checkpoint"},
                               {"hf"},
                               {"config"},
                               {"compiler"},
                               {"cluster", "run", "telemetry"},
                               {"train"},
                               {"inference"},
                               {"tools/average", "tools/bench", "tools/check"},
                               {"tools/plan"},
                               {"tools/report"},
                               {"tools/sweep"},
                               {"tools/status"}};

/// Headers, by the start of their name, that only some paths may include.
const std::map<std::string, Names> kPrivate{
    {"braid/device/pointer.h", {"device/", "kernels/", "comm/", "backend/", "bindings/"}},
    {"braid/backend/",
     {"backend/", "check/", "bindings/c/", "executor/", "config/", "cluster/", "run/", "train/",
      "inference/", "tools/"}},
    {"braid/backend/cpu/kernels/access.h", {"backend/cpu/"}},
    {"braid/backend/cpu/kernels/kernels.h", {"backend/", "bindings/c/"}},
    {"braid/backend/cuda/", {"backend/cuda/", "backend/backend.cpp", "bindings/c/mhc_cuda.cpp"}},
    {"cuda", {"backend/cuda/"}},
    {"cublas", {"backend/cuda/matmuls."}},
    {"nccl.h", {"backend/cuda/nccl_collectives.cpp"}},
    {"braid/comm/mpi/", {"comm/mpi/", "checkpoint/", "cluster/network.", "tools/bench/comm."}},
    {"boost/asio", {"comm/tcp/"}},
    {"braid/comm/tcp/connection.h", {"comm/tcp/"}},
    {"openssl/", {"comm/tcp/secret.cpp"}},
    {"braid/comm/mpi/mpi_transport.h", {"comm/mpi/", "checkpoint/"}},
    {"braid/parallel/",
     {"parallel/", "config/", "compiler/", "cluster/", "run/", "telemetry/", "train/", "tools/"}},
    {"hwloc", {"cluster/affinity.cpp"}},
    {"mpi.h", {"comm/mpi/"}},
    {"hdf5.h", {"checkpoint/"}},
    {"dnnl", {"backend/cpu/kernels/matmul/matmul.cpp"}},
    {"hwy/", {"backend/cpu/"}},
    {"omp.h", {"backend/cpu/threads.cpp"}},
    {"boost/program_options", {}}};

std::string folder_of(const std::string& path) {
  return path.substr(0, path.find('/', path.starts_with("tools/") ? std::strlen("tools/") : 0));
}

int64_t row_of(const std::string& path) {
  for (int64_t row = 0; row < std::ssize(kRows); ++row) {
    if (kRows[row].contains(folder_of(path))) return row;
  }
  throw Error("{} is in no layer", path);
}

bool may_include(const std::string& file, const std::string& header) {
  for (const auto& [prefix, users] : kPrivate) {
    const auto is_user = [&](const std::string& user) { return file.starts_with(user); };
    if (header.starts_with(prefix) && std::none_of(users.begin(), users.end(), is_user))
      return false;
  }
  if (!header.starts_with("braid/")) return header.find("..") == std::string::npos;
  const std::string other = header.substr(header.find('/') + 1);
  return folder_of(other) == folder_of(file) || row_of(other) < row_of(file);
}

TEST(Layering, EveryIncludeLineKeepsToTheLayers) {
  const fs::path root = source_dir() / "src/braid";
  int includes = 0;
  for (const fs::path& path : fs::recursive_directory_iterator(root)) {
    if (path.extension() != ".h" && path.extension() != ".cpp" && path.extension() != ".cu")
      continue;
    std::ifstream lines(path);
    for (std::string line; std::getline(lines, line);) {
      std::string directive;
      std::string name;
      if (!(std::istringstream(line) >> directive >> name) || directive != "#include") continue;
      EXPECT_TRUE(may_include(path.lexically_relative(root), name.substr(1, name.size() - 2)))
          << path << ": " << line;
      ++includes;
    }
  }
  EXPECT_GT(includes, 300);
}

// A header and its source are one module.
TEST(Layering, NoFolderHasMoreThanSixteenModules) {
  std::map<fs::path, Names> modules;
  for (const char* top : {"src", "apps", "tests"}) {
    for (const fs::path& path : fs::recursive_directory_iterator(source_dir() / top)) {
      if (Names{".h", ".cpp", ".cu", ".py"}.contains(path.extension()))
        modules[path.parent_path()].insert(path.stem());
    }
  }
  EXPECT_GT(modules.size(), 30);
  for (const auto& [folder, names] : modules) EXPECT_LE(names.size(), 16) << folder;
}

TEST(Layering, TheRulesRefuseWhatTheyShould) {
  EXPECT_TRUE(may_include("ops/mhc.cpp", "braid/graph/op.h"));
  EXPECT_FALSE(may_include("graph/op.h", "braid/ops/mhc.h"));
  EXPECT_FALSE(may_include("ops/mhc.cpp", "braid/executor/program.h"));
  EXPECT_FALSE(may_include("model/residual.cpp", "braid/parallel/zero_buckets.h"));
  EXPECT_FALSE(may_include("train/engine.cpp", "braid/device/pointer.h"));
  EXPECT_FALSE(may_include("train/trainer.cpp", "mpi.h"));
  EXPECT_FALSE(may_include("ops/linear.cpp", "braid/backend/backend.h"));
  EXPECT_FALSE(may_include("executor/executor.cpp", "cuda_runtime_api.h"));
}

}  // namespace
}  // namespace braid::test
