#include "values.h"

#include <cstdlib>
#include <cstring>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "xla/hlo/parser/hlo_parser.h"
#include "xla/index_util.h"
#include "xla/primitive_util.h"
#include "xla/shape_util.h"

#include "checks.h"

namespace ferry::test {
namespace {

// The oldest XLA's manager aborts on s1 and u1, and lacks the newer types. The PJRT client's
// differential test has them all.
constexpr xla::PrimitiveType kComparableTypes[] = {
    xla::PRED,       xla::S2,         xla::S4,     xla::S8,        xla::S16,
    xla::S32,        xla::S64,        xla::U2,     xla::U4,        xla::U8,
    xla::U16,        xla::U32,        xla::U64,    xla::F4E2M1FN,  xla::F8E3M4,
    xla::F8E4M3,     xla::F8E4M3FN,   xla::F8E5M2, xla::F8E8M0FNU, xla::F8E4M3B11FNUZ,
    xla::F8E4M3FNUZ, xla::F8E5M2FNUZ, xla::F16,    xla::BF16,      xla::F32,
    xla::F64,        xla::C64,        xla::C128,
};

// The bits of an element's each byte that are its value.
uint8_t ValueMask(xla::PrimitiveType type) {
  const int bits = type == xla::PRED ? 1 : xla::primitive_util::BitWidth(type);
  return bits < 8 ? (1U << bits) - 1 : 0xFF;
}

// The byte offsets, in row-major order, of the array's elements that lie within `sizes`.
std::vector<int64_t> OffsetsWithin(const xla::Shape &array, absl::Span<const int64_t> sizes) {
  const int64_t width = xla::primitive_util::ByteWidth(array.element_type());
  std::vector<int64_t> offsets = {0};
  for (int axis = 0; axis < static_cast<int>(sizes.size()); axis++) {
    const int64_t stride = width * xla::IndexUtil::GetDimensionStride(array, axis);
    std::vector<int64_t> finer;
    for (const int64_t offset : offsets) {
      for (int64_t i = 0; i < sizes[axis]; i++) {
        finer.push_back(offset + i * stride);
      }
    }
    offsets = std::move(finer);
  }
  return offsets;
}

void SetLiveSizes(xla::Literal &literal, const xla::ShapeIndex &index,
                  absl::Span<const int64_t> sizes) {
  const xla::Shape array = xla::ShapeUtil::GetSubshape(literal.shape(), index);
  for (int axis = 0; axis < static_cast<int>(sizes.size()); axis++) {
    if (array.is_dynamic_dimension(axis)) {
      literal.SetDynamicSize(axis, index, static_cast<int32_t>(sizes[axis]));
    }
  }
}

std::string LiveBits(const xla::LiteralBase &literal, const xla::ShapeIndex &index) {
  const xla::Shape &array = xla::ShapeUtil::GetSubshape(literal.shape(), index);
  const auto *data = static_cast<const uint8_t *>(literal.untyped_data(index));
  const int width = xla::primitive_util::ByteWidth(array.element_type());
  const uint8_t mask = ValueMask(array.element_type());
  std::string bits;
  for (const int64_t offset : OffsetsWithin(array, LiveSizes(literal, index))) {
    for (int i = 0; i < width; i++) {
      bits.push_back(static_cast<char>(data[offset + i] & mask));
    }
  }
  return absl::BytesToHexString(bits);
}

} // namespace

xla::Shape ShapeOf(const std::string &text) {
  return assert_ok(xla::ParseShape(text));
}

std::string TextOf(const xla::Shape &shape) {
  return shape.ToString(/*print_layout=*/true);
}

xla::Literal Constant(const std::string &shape, const std::string &value) {
  const auto module = assert_ok(xla::ParseAndReturnUnverifiedModule(
      absl::StrCat("ENTRY main { ROOT value = ", shape, " constant(", value, ") }")));
  return module->entry_computation()->root_instruction()->literal().Relayout(ShapeOf(shape));
}

xla::Literal Corner(const xla::LiteralSlice &value, const xla::Shape &shape,
                    absl::Span<const int64_t> sizes) {
  xla::Literal corner = Dirty(shape);
  SetLiveSizes(corner, {}, sizes);
  const std::vector<int64_t> from = OffsetsWithin(value.shape(), sizes);
  const std::vector<int64_t> to = OffsetsWithin(shape, sizes);
  for (size_t i = 0; i < from.size(); i++) {
    std::memcpy(static_cast<char *>(corner.untyped_data()) + to[i],
                static_cast<const char *>(value.untyped_data()) + from[i],
                xla::primitive_util::ByteWidth(shape.element_type()));
  }
  return corner;
}

xla::Literal Bounded(const std::string &shape, const xla::LiteralSlice &value) {
  return Corner(value, ShapeOf(shape), value.shape().dimensions());
}

xla::Literal Dirty(const xla::Shape &shape) {
  xla::Literal literal = xla::Literal::CreateFromShape(shape);
  xla::ShapeUtil::ForEachSubshape(shape, [&](const xla::Shape &node, const xla::ShapeIndex &index) {
    if (node.IsArray()) {
      std::memset(literal.untyped_data(index), kDirt, literal.size_bytes(index));
      SetLiveSizes(literal, index, node.dimensions());
    }
  });
  return literal;
}

std::vector<int64_t> LiveSizes(const xla::LiteralBase &literal, const xla::ShapeIndex &index) {
  std::vector<int64_t> sizes(
      xla::ShapeUtil::GetSubshape(literal.shape(), index).dimensions().size());
  for (size_t axis = 0; axis < sizes.size(); axis++) {
    sizes[axis] = literal.GetDynamicSize(static_cast<int64_t>(axis), index);
  }
  return sizes;
}

std::string Contents(const xla::LiteralBase &literal) {
  std::string text;
  auto describe = [&](const xla::Shape &node, const xla::ShapeIndex &index) {
    absl::StrAppend(&text, index.ToString(),
                    xla::primitive_util::LowercasePrimitiveTypeName(node.element_type()));
    if (node.IsArray()) {
      absl::StrAppend(&text, "[", absl::StrJoin(LiveSizes(literal, index), ","),
                      "]=", LiveBits(literal, index));
    }
    text += " ";
  };
  xla::ShapeUtil::ForEachSubshape(literal.shape(), describe);
  return text;
}

uint64_t Seed() {
  const char *text = std::getenv("FERRY_TEST_SEED");
  return text != nullptr ? std::strtoull(text, nullptr, 10) : 1;
}

xla::Shape Random::Array() {
  const xla::PrimitiveType type = kComparableTypes[Below(std::size(kComparableTypes))];
  const bool is_large = OneIn(100);
  const bool is_dynamic = OneIn(4);
  std::vector<int64_t> dims(is_large ? 2 : Below(6));
  std::vector<bool> dynamic_axes;
  for (int64_t &dim : dims) {
    dim = OneIn(25) ? 0 : 1 + Below(is_large ? 150 : 20 / static_cast<int64_t>(dims.size()));
    dynamic_axes.push_back(is_dynamic && !OneIn(3));
  }
  return Relaid(xla::ShapeUtil::MakeShape(type, dims, dynamic_axes));
}

xla::Shape Random::Shape(int depth) {
  if (depth == 4 || !OneIn(depth == 0 ? 2 : 4)) {
    return depth > 0 && OneIn(15) ? xla::ShapeUtil::MakeTokenShape() : Array();
  }
  std::vector<xla::Shape> children(Below(5));
  for (xla::Shape &child : children) {
    child = Shape(depth + 1);
  }
  return xla::ShapeUtil::MakeTupleShape(children);
}

xla::Shape Random::Relaid(xla::Shape shape) {
  xla::ShapeUtil::ForEachMutableSubshape(&shape, [&](xla::Shape *node, const xla::ShapeIndex &) {
    if (node->IsArray()) {
      auto &order = *node->mutable_layout()->mutable_minor_to_major();
      for (auto count = static_cast<int64_t>(order.size()); count > 1; count--) {
        std::swap(order[count - 1], order[Below(count)]);
      }
    }
  });
  return shape;
}

xla::Literal Random::Literal(const xla::Shape &shape) {
  xla::Literal literal = xla::Literal::CreateFromShape(shape);
  xla::ShapeUtil::ForEachSubshape(shape, [&](const xla::Shape &node, const xla::ShapeIndex &index) {
    if (!node.IsArray()) {
      return;
    }
    // XLA's own sub-byte values have dirty high bits, but a pred is 0 or 1.
    const uint8_t mask = node.element_type() == xla::PRED ? 1 : 0xFF;
    auto *data = static_cast<uint8_t *>(literal.untyped_data(index));
    uint64_t bits = 0;
    for (int64_t i = 0, bytes = literal.size_bytes(index); i < bytes; i++) {
      bits = i % 8 == 0 ? engine_() : bits >> 8;
      data[i] = bits & mask;
    }
    std::vector<int64_t> sizes;
    for (const int64_t bound : node.dimensions()) {
      sizes.push_back(bound == 0 || OneIn(12) ? 0 : 1 + Below(bound));
    }
    SetLiveSizes(literal, index, sizes);
  });
  return literal;
}

} // namespace ferry::test
