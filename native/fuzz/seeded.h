// What a target that makes up its own input needs. It defines `run_case`, and gets a `main`.
#pragma once

#include <cstddef>

namespace seqassets::fuzz {

void run_case();

// Both ends are included. The numbers depend only on which case is running.
std::size_t between(std::size_t lowest, std::size_t highest);
inline bool one_in(std::size_t count) { return between(1, count) == 1; }

// Ends the program, and names the case, unless the rule holds.
void require(bool holds, const char* rule);

}  // namespace seqassets::fuzz
