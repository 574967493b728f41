#include "truncation_guard.h"

#include <signal.h>
#include <unistd.h>

#include <atomic>
#include <utility>

namespace seqassets::rows {
namespace {

// Entries are never freed, so the handler needs no lock. Where addresses were reused, the newest
// entry is found first.
struct Mapping {
  std::uintptr_t start;
  std::size_t size;
  std::string message;
  const Mapping* older;
};

std::atomic<const Mapping*> newest{nullptr};
struct sigaction earlier_action;

void on_bus_error(int number, siginfo_t* info, void*) {
  const auto address = reinterpret_cast<std::uintptr_t>(info->si_addr);
  for (const Mapping* mapping = newest; mapping; mapping = mapping->older) {
    if (info->si_code == BUS_ADRERR && address - mapping->start < mapping->size) {
      [[maybe_unused]] const auto written =
          write(STDERR_FILENO, mapping->message.data(), mapping->message.size());
      _exit(1);
    }
  }
  sigaction(number, &earlier_action, nullptr);
  raise(number);
}

}  // namespace

void guard_mapping(std::uintptr_t start, std::size_t size, std::string message) {
  if (!newest) {
    struct sigaction action {};
    action.sa_sigaction = on_bus_error;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGBUS, &action, &earlier_action);
  }
  newest = new Mapping{start, size, std::move(message), newest};
}

}  // namespace seqassets::rows
