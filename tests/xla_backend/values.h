// Shapes and literals for the tests, made and read with XLA's code alone.
#ifndef FERRY_TESTS_XLA_BACKEND_VALUES_H
#define FERRY_TESTS_XLA_BACKEND_VALUES_H

#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "xla/literal.h"
#include "xla/shape.h"

namespace ferry::test {

xla::Shape ShapeOf(const std::string &text);
std::string TextOf(const xla::Shape &shape);
inline int RankOf(const xla::Shape &array) {
  return static_cast<int>(array.dimensions().size());
}

// From HLO's syntax for a constant, such as "s32[2]" and "{1, 2}".
xla::Literal Constant(const std::string &shape, const std::string &value);

// A literal of `shape` whose live elements are the top corner of `value`, of the sizes given.
xla::Literal Corner(const xla::LiteralSlice &value, const xla::Shape &shape,
                    absl::Span<const int64_t> sizes);
// The same with all of `value`.
xla::Literal Bounded(const std::string &shape, const xla::LiteralSlice &value);

// A literal to download into, with every byte set to kDirt and its sizes at their bounds.
xla::Literal Dirty(const xla::Shape &shape);
inline constexpr uint8_t kDirt = 0xA7;

std::vector<int64_t> LiveSizes(const xla::LiteralBase &literal, const xla::ShapeIndex &index = {});

// The tree, types, live sizes and the bits of the live elements in row-major order. Equal values
// have equal contents, whatever their layouts, bounds, padding and NaNs.
std::string Contents(const xla::LiteralBase &literal);

// FERRY_TEST_SEED, or 1.
uint64_t Seed();

// The same seed gives the same shapes and values on every machine.
class Random {
public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  int64_t Below(int64_t limit) {
    return static_cast<int64_t>(engine_() % static_cast<uint64_t>(limit));
  }
  bool OneIn(int64_t chances) {
    return Below(chances) == 0;
  }

  // Any host shape that both managers have a way to carry.
  xla::Shape Shape(int depth = 0);
  xla::Shape Array();
  // The shape with every array in a new layout.
  xla::Shape Relaid(xla::Shape shape);
  // Random bits, and random live sizes.
  xla::Literal Literal(const xla::Shape &shape);

private:
  std::mt19937_64 engine_;
};

} // namespace ferry::test

#endif
