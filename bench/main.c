// ferry-bench: ferry beside its peers.
#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "benchmarks.h"
#include "report.h"

enum {
  EXIT_USAGE = 2,
};

typedef struct benchmark {
  const char *name;
  const char *summary;
  void (*run)(void);
  bool uses_platform; // The others always run on the host.
} benchmark;

static const benchmark benchmarks[] = {
    {"transfer", "pinned, registered and pageable memory, ferry and the raw driver", bench_transfer,
     true},
    {"readback", "reading the sizes of dynamic leaves", bench_readback, true},
    {"algorithms", "ferry and the GPU algorithms of XLA and JAX", bench_algorithms, true},
    {"relayout", "transposing, beside XLA's TransposePlan and memcpy", bench_relayout, false},
    {"packing", "int4 and int2, beside XLA's PackIntN and UnpackIntN", bench_packing, false},
    {"host", "host-platform transfers, beside XLA's manager and memcpy", bench_host, false},
    {"client", "XLA's PJRT client on the host platform, with and without ferry", bench_client,
     false},
    {"pool", "the pinned pool, beside malloc", bench_pool, false},
    {"queue", "feeds between two threads, beside a plain queue", bench_queue, false},
    {"scaling", "time and memory for ten times the work", bench_scaling, false},
    {"trees", "a tree of leaves, beside one array of the same bytes", bench_trees, true},
    {"queued", "copies back to back, timed on the device", bench_queued, true},
    {"duplex", "both directions at once", bench_duplex, true},
    {"devices", "all the devices at once", bench_devices, true},
    {"pinning", "what it costs to pin memory, and when that pays", bench_pinning, true},
    {"cold", "host memory that is in no cache, and new pages", bench_cold, true},
};

static void print_usage(FILE *stream) {
  (void)fputs(
      "usage: ferry-bench [NAME...] [--json] [--quick] [--platform host|cuda|rocm]\n"
      "                   [--device N] [--sizes LIST]\n\n"
      "  --json      a list with a document for each benchmark, instead of tables\n"
      "  --quick     small sizes and few samples\n"
      "  --platform  where those marked * run; by default on a GPU if there is one\n"
      "  --device    which of that platform's devices; by default the first\n"
      "  --sizes     such as 4,64K,16M,1G, for those marked * but readback and algorithms\n\n",
      stream);
  for (const benchmark *each = benchmarks; each < benchmarks + FY_COUNT_OF(benchmarks); each++) {
    (void)fprintf(stream, "%c %-11s %s\n", each->uses_platform ? '*' : ' ', each->name,
                  each->summary);
  }
}

_Noreturn static void refuse(const char *kind, const char *argument) {
  (void)fprintf(stderr, "ferry-bench: there is no %s \"%s\"\n\n", kind, argument);
  print_usage(stderr);
  exit(EXIT_USAGE);
}

static ferry_platform platform_named(const char *name) {
  for (ferry_platform each = FERRY_PLATFORM_HOST; ferry_platform_name(each) != NULL; each++) {
    if (strcmp(name, ferry_platform_name(each)) == 0) {
      return each;
    }
  }
  refuse("platform", name);
}

static int32_t device_numbered(const char *text) {
  char *rest;
  unsigned long ordinal = strtoul(text, &rest, 10);
  if (!isdigit((unsigned char)*text) || *rest != '\0' || ordinal > INT32_MAX) {
    refuse("device", text);
  }
  return (int32_t)ordinal;
}

static size_list sizes_listed(const char *text) {
  size_list sizes;
  if (!parse_sizes(text, &sizes)) {
    refuse("list of sizes", text);
  }
  return sizes;
}

static size_t index_of(const char *name) {
  for (size_t i = 0; i < FY_COUNT_OF(benchmarks); i++) {
    if (strcmp(name, benchmarks[i].name) == 0) {
      return i;
    }
  }
  refuse(name[0] == '-' ? "option" : "benchmark", name);
}

static ferry_platform best_platform(void) {
  for (ferry_platform gpu = FERRY_PLATFORM_CUDA; ferry_platform_name(gpu) != NULL; gpu++) {
    ferry_manager *manager;
    ferry_error *error = ferry_manager_get(gpu, &manager);
    if (ferry_error_code(error) != FERRY_UNAVAILABLE) {
      must(error);
      return gpu;
    }
    ferry_error_destroy(error);
  }
  return FERRY_PLATFORM_HOST;
}

// If the argument at `*at` is this option, returns its value, which follows an equals sign or is
// the next argument. In the second case `*at` moves on to that argument.
static const char *value_of(const char *option, char ***at) {
  size_t length = strlen(option);
  if (strncmp(**at, option, length) != 0) {
    return NULL;
  }
  const char *rest = **at + length;
  if (*rest != '\0') {
    return *rest == '=' ? rest + 1 : NULL;
  }
  return (*at)[1] != NULL ? *++*at : "";
}

// Returns a bit for each benchmark that was named.
static unsigned parse_arguments(char **arguments) {
  unsigned chosen = 0;
  for (; *arguments != NULL; arguments++) {
    const char *value;
    if (strcmp(*arguments, "--json") == 0) {
      bench_settings.json = true;
    } else if (strcmp(*arguments, "--quick") == 0) {
      bench_settings.quick = true;
    } else if ((value = value_of("--platform", &arguments)) != NULL) {
      bench_settings.platform = platform_named(value);
    } else if ((value = value_of("--device", &arguments)) != NULL) {
      bench_settings.device = device_numbered(value);
    } else if ((value = value_of("--sizes", &arguments)) != NULL) {
      bench_settings.sizes = sizes_listed(value);
    } else if (strcmp(*arguments, "--help") == 0 || strcmp(*arguments, "-h") == 0) {
      print_usage(stdout);
      exit(EXIT_SUCCESS);
    } else {
      chosen |= 1U << index_of(*arguments);
    }
  }
  return chosen;
}

static void run(const benchmark *chosen) {
  if (!chosen->uses_platform) {
    bench_settings.platform = FERRY_PLATFORM_HOST;
    bench_settings.device = 0;
  } else if (bench_settings.platform == 0) {
    bench_settings.platform = best_platform();
  }
  report_begin(chosen->name, chosen->summary);
  chosen->run();
  report_end();
}

// Each benchmark has a process of its own, so that it inherits no heap, thread or library from the
// one before. XLA could not even be loaded after HIP, which brings an older C++ runtime.
static bool run_apart(const benchmark *chosen) {
  pid_t child = fork();
  if (child == 0) {
    run(chosen);
    exit(EXIT_SUCCESS);
  }
  int status;
  if (child < 0 || waitpid(child, &status, 0) < 0) {
    fail("cannot run %s: %s", chosen->name, strerror(errno));
  }
  if (WIFSIGNALED(status)) {
    fail("%s ended with the signal \"%s\"", chosen->name, strsignal(WTERMSIG(status)));
  }
  return WEXITSTATUS(status) == EXIT_SUCCESS;
}

static void punctuate_json(const char *text) {
  if (bench_settings.json && (fputs(text, stdout) < 0 || fflush(stdout) != 0)) {
    fail("cannot write the results");
  }
}

int main(int count, char **arguments) {
  unsigned chosen = count > 1 ? parse_arguments(arguments + 1) : 0;
  const char *before = "[\n";
  for (size_t i = 0; i < FY_COUNT_OF(benchmarks); i++) {
    if (chosen != 0 && (chosen >> i & 1) == 0) {
      continue;
    }
    punctuate_json(before);
    before = ",\n";
    if (!run_apart(&benchmarks[i])) {
      return EXIT_FAILURE;
    }
  }
  punctuate_json("\n]\n");
  return EXIT_SUCCESS;
}
