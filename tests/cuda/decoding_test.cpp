#include "cuda/gpu.h"

namespace braid::test {
namespace {

TEST(CudaDecoding, MatchesTheCpu) { expect_cpus_results(check::decoding_cases()); }

}  // namespace
}  // namespace braid::test
