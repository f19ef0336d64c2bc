// Enough of FarmHash's header for XLA's to compile. Nothing that ferry calls uses these.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

namespace util {
using Hash128 = std::pair<uint64_t, uint64_t>;
uint32_t Fingerprint32(const char *, size_t);
uint64_t Fingerprint64(const char *, size_t);
Hash128 Fingerprint128(const char *, size_t);
uint64_t Uint128Low64(Hash128);
uint64_t Uint128High64(Hash128);
} // namespace util
