#include "sizes.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "counts.h"
#include "report.h"

// Far above any device's memory, and low enough that a few sizes can be added without overflow.
#define MAX_BYTES ((size_t)1 << 48)

// Returns what follows the size, or null.
static const char *parse_size(const char *text, size_t *out_bytes) {
  static const char units[] = "KMG";
  if (!isdigit((unsigned char)*text)) {
    return NULL;
  }
  char *rest;
  size_t bytes = strtoul(text, &rest, 10);
  const char *unit = *rest != '\0' ? strchr(units, toupper((unsigned char)*rest)) : NULL;
  if (unit != NULL) {
    bytes = fy_saturating_multiply(bytes, FY_KIB << 10 * (unit - units));
    rest += strncmp(rest + 1, "iB", 2) == 0 ? 3 : 1;
  }
  *out_bytes = bytes;
  return bytes > 0 && bytes <= MAX_BYTES ? rest : NULL;
}

bool parse_sizes(const char *text, size_list *out_sizes) {
  for (out_sizes->count = 0; out_sizes->count < MAX_SIZES; text++) {
    text = parse_size(text, &out_sizes->each[out_sizes->count++]);
    if (text == NULL || *text != ',') {
      return text != NULL && *text == '\0';
    }
  }
  return false;
}

static size_t largest_usual_size(void) {
  if (bench_settings.quick) {
    return FY_MIB;
  }
  if (platform_is_standin()) {
    return 16 * FY_MIB;
  }
  return bench_settings.platform == FERRY_PLATFORM_HOST ? 256 * FY_MIB : MAX_BYTES;
}

size_list choose_sizes(const size_t *usual, size_t count) {
  if (bench_settings.sizes.count > 0) {
    return bench_settings.sizes;
  }
  size_t largest = largest_usual_size();
  size_list chosen = {0};
  for (size_t i = 0; i < count && (i == 0 || usual[i - 1] < largest); i++) {
    chosen.each[chosen.count++] = fy_min(usual[i], largest);
  }
  return chosen;
}

void note_ignored_sizes(void) {
  if (bench_settings.sizes.count > 0) {
    report_note("This benchmark has fixed cases, and ignores --sizes.");
  }
}
