// The values of attribute controls. They follow midigpt, quirks included.
#pragma once

#include "tokens/window.h"

namespace midi {

using Attributes = PerToken<uint32_t>;

// Each sets the attributes of its level that the window's vocabulary asks for.
void measure_window(const Window& window, Attributes& attributes);
void measure_track(const Window& window, const WindowTrack& track, Attributes& attributes);
void measure_bar(const Window& window, const WindowTrack& track, size_t bar,
                 Attributes& attributes);

}  // namespace midi
