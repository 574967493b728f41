// Touching a mapped file past its end raises SIGBUS, which ends a process without a word.
#pragma once

#include <cstdint>
#include <string>

namespace seqassets::rows {

// If the file behind these addresses is cut short and then read, the process prints the message
// and exits with status 1. Going on is no option, since the reader expects bytes that are gone.
// Callers take turns, as they do under Python's lock.
void guard_mapping(std::uintptr_t start, std::size_t size, std::string message);

}  // namespace seqassets::rows
