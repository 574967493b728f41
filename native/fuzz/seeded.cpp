// Usage: TARGET RUNS
#include "seeded.h"

#include <cstdio>
#include <cstdlib>
#include <random>

namespace seqassets::fuzz {
namespace {

std::size_t current_case;
std::mt19937_64 generator;

}  // namespace

std::size_t between(std::size_t lowest, std::size_t highest) {
  return lowest + generator() % (highest - lowest + 1);
}

void require(bool holds, const char* rule) {
  if (holds) return;
  std::fprintf(stderr, "Case %zu breaks the rule that %s\n", current_case, rule);
  std::_Exit(1);
}

}  // namespace seqassets::fuzz

int main(int count, char** arguments) {
  using namespace seqassets::fuzz;
  if (count != 2) {
    std::fprintf(stderr, "Usage: %s RUNS\n", arguments[0]);
    return 2;
  }
  const std::size_t runs = std::strtoul(arguments[1], nullptr, 10);
  for (current_case = 0; current_case < runs; ++current_case) {
    generator.seed(current_case);
    run_case();
  }
  std::printf("Done %zu runs\n", runs);
}
