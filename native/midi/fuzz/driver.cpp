// Stands in for libFuzzer where the compiler has none: seeded mutations, without coverage.
// Usage: TARGET RUNS SEED_FILE...
#include <cstdio>
#include <fstream>
#include <iterator>
#include <string>
#include <vector>

#include "sampling/random.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

namespace {

using Input = std::vector<uint8_t>;

void mutate(Input& input, midi::Random& random) {
  if (input.empty()) return;
  const auto place = input.begin() + static_cast<std::ptrdiff_t>(random.below(input.size()));
  const auto byte = static_cast<uint8_t>(random.below(256));
  const size_t kind = random.below(16);
  if (kind == 0) {
    input.erase(place, input.end());
  } else if (kind == 1) {
    input.erase(place);
  } else if (kind == 2) {
    input.insert(place, 1 + random.below(4), byte);
  } else if (kind < 8) {
    *place = byte;
  } else {
    *place ^= static_cast<uint8_t>(1 << byte % 8);
  }
}

}  // namespace

int main(int count, char** arguments) {
  if (count < 3) {
    std::fprintf(stderr, "Usage: %s RUNS SEED_FILE...\n", arguments[0]);
    return 2;
  }
  std::vector<Input> seeds;
  for (int place = 2; place < count; ++place) {
    std::ifstream file(arguments[place], std::ios::binary);
    if (!file) {
      std::perror(arguments[place]);
      return 2;
    }
    seeds.emplace_back(std::istreambuf_iterator<char>(file), std::istreambuf_iterator<char>());
  }
  const size_t runs = std::stoul(arguments[1]);
  for (size_t run = 0; run < runs; ++run) {
    midi::Random random(0, 0, run);
    Input input = seeds[run % seeds.size()];
    for (size_t left = random.below(6); left > 0; --left) mutate(input, random);
    input.shrink_to_fit();  // so that the sanitizer sees a read just past the end
    LLVMFuzzerTestOneInput(input.data(), input.size());
  }
  std::printf("Done %zu runs\n", runs);
}
