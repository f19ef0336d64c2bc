// Brings a tree's live elements, or only its sizes, from the device to the host.
#ifndef FY_TRANSFER_DOWNLOAD_H
#define FY_TRANSFER_DOWNLOAD_H

#include "transfer/completion.h"
#include "transfer/tree.h"

typedef struct fy_download {
  const fy_tree *tree;
  ferry_stream *stream;    // Or null.
  bool wants_elements;     // Otherwise only the sizes.
  const ferry_view *views; // They have passed fy_check_destination.
  int64_t *out_dims;       // Or null.
} fy_download;

// Blocks until the results are written.
FERRY_CHECKED ferry_error *fy_download_run(const fy_download *download);

// On success it takes `completion`, which must keep the tree alive.
FERRY_CHECKED ferry_error *fy_download_start(const fy_download *download,
                                             const fy_completion *completion);

#endif
