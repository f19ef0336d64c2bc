// Enough of Riegeli's header for XLA's to compile. Nothing that ferry calls uses the type.
#pragma once

namespace riegeli {
class Reader;
} // namespace riegeli
