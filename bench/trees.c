// The same bytes as a tree of leaves and as one array, from and to pageable memory.
#include <stdlib.h>

#include "benchmarks.h"
#include "cargo.h"
#include "free_link.h"
#include "report.h"

enum {
  TREE,
  ARRAY,
  RAW,
  SUBJECTS
};

enum {
  ROUNDS = 51, // The two differ by less than a shared machine's bandwidth does between a few runs.
};

static void upload_each_leaf(void *context) {
  const cargo *load = context;
  cargo_copy_leaves(load, RAW_UPLOAD, load->source_views);
}

static void download_each_leaf(void *context) {
  const cargo *load = context;
  cargo_copy_leaves(load, RAW_DOWNLOAD, load->destination_views);
}

static subject moving(const char *name, cargo *load, bool uploads) {
  outcome result = uploads ? cargo_on_device(load) : cargo_on_host(load);
  result.on_check = load->rig->has_free_link ? free_link_carry : NULL;
  return (subject){name, uploads ? cargo_upload : cargo_download, load, .outcome = result};
}

static void compare(cargo *tree, cargo *array, bool uploads) {
  bool is_staged_alone = tree->rig->has_free_link;
  subject subjects[SUBJECTS] = {
      moving("ferry", tree, uploads),
      moving("ferry, one array", array, uploads),
  };
  if (bench_settings.platform != FERRY_PLATFORM_HOST) {
    subjects[RAW] = moving("raw, leaf by leaf", tree, uploads);
    subjects[RAW].run = uploads ? upload_each_leaf : download_each_leaf;
  }
  label name = label_of("%s%s %s", is_staged_alone ? "staged " : "",
                        uploads ? "upload" : "download", cargo_label(tree).text);
  measure((trial){name, .bytes = tree->bytes, .min_rounds = ROUNDS}, subjects, SUBJECTS);
  target_at_least(name, "one array", speedup(&subjects[TREE], &subjects[ARRAY]), 0.9);
}

// The last leaf has what is left of the array's bytes, and those before it repeat the pattern.
// Returns false if that makes only one leaf, which is no tree.
static bool compare_tree(cargo *array, const size_t *pattern, size_t period) {
  size_t leaves = 0;
  for (size_t sum = 0; sum < array->bytes; leaves++) {
    sum += pattern[leaves % period];
  }
  if (leaves == 1) {
    return false;
  }
  size_t *sizes = allocate(leaves * sizeof *sizes);
  for (size_t i = 0, left = array->bytes; i < leaves; left -= sizes[i++]) {
    sizes[i] = fy_min(pattern[i % period], left);
  }
  cargo *tree = cargo_create_tuple(array->rig, sizes, leaves);
  free(sizes);
  compare(tree, array, true);
  compare(tree, array, false);
  cargo_destroy(tree);
  return true;
}

static void compare_trees(rig *on, size_t bytes) {
  static const size_t equal[] = {4 * FY_KIB, 64 * FY_KIB, FY_MIB, 16 * FY_MIB};
  // Like a model's weights: biases and scales between matrices, and none a power of two.
  static const size_t mixed[] = {3072, 2359296, 12, 9437184, 12288, 589824, 100000};
  cargo *array = cargo_create_array(on, bytes);
  for (size_t i = bench_settings.quick ? 1 : 0; i < FY_COUNT_OF(equal); i++) {
    compare_tree(array, &equal[i], 1);
  }
  // This pattern starts with the smallest leaf, so if it makes no tree then none did.
  if (!compare_tree(array, mixed, FY_COUNT_OF(mixed))) {
    report_note("%s is too small for a tree, which needs more than %s.", size_label(bytes).text,
                size_label(mixed[0]).text);
  }
  cargo_destroy(array);
}

static void compare_staged_trees(size_list sizes) {
  report_note(
      "A staged row takes a GPU's path over a link that costs nothing, so it times only the "
      "copy to or from pinned memory, which no DMA has pushed out of the caches.");
  rig *on = rig_open_with_free_link();
  for (size_t i = 0; i < sizes.count; i++) {
    compare_trees(on, sizes.each[i]);
  }
  rig_close(on);
}

void bench_trees(void) {
  size_list sizes = choose_sizes(&(size_t){256 * FY_MIB}, 1);
  rig_for_each_size(sizes, compare_trees);
  if (bench_settings.platform == FERRY_PLATFORM_HOST) {
    compare_staged_trees(sizes);
  } else {
    note_copy_threads();
  }
}
