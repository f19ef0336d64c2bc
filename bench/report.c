#include "report.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "hardware.h"

// Output that is held back until the rows are done.
typedef struct section {
  FILE *stream;
  char *text;
  size_t length;
  size_t entries;
} section;

static section targets;
static section notes;
static size_t rows;
static label last_trial;

static void open_section(section *part) {
  *part = (section){0};
  part->stream = open_memstream(&part->text, &part->length);
  if (part->stream == NULL) {
    fail("out of memory");
  }
}

static void close_section(section *part, const char *json_key) {
  (void)fclose(part->stream);
  if (bench_settings.json) {
    printf(", \"%s\": [%s]", json_key, part->text);
  } else if (part->entries > 0) {
    printf("\n%s", part->text);
  }
  free(part->text);
}

static const char *separator(size_t *entries) {
  return (*entries)++ > 0 ? ", " : "";
}

static void print_string(FILE *stream, const char *text) {
  (void)fputc('"', stream);
  for (const unsigned char *at = (const unsigned char *)text; *at != '\0'; at++) {
    if (*at < ' ' || *at == '"' || *at == '\\') {
      (void)fprintf(stream, "\\u%04x", *at);
    } else {
      (void)fputc(*at, stream);
    }
  }
  (void)fputc('"', stream);
}

static void print_field(FILE *stream, const char *before, const char *key, const char *text) {
  (void)fprintf(stream, "%s\"%s\": ", before, key);
  print_string(stream, text);
}

static void print_hardware(const hardware *machine) {
  print_field(stdout, ", \"hardware\": {", "cpu", machine->cpu.text);
  printf(", \"cpus\": %zu, \"cache_bytes\": %zu, \"memory_bytes\": %zu", machine->cpus,
         machine->cache_bytes, machine->memory_bytes);
  print_field(stdout, ", ", "system", machine->system.text);
  print_field(stdout, ", ", "huge_pages", machine->huge_pages.text);
  print_field(stdout, ", ", "compiler", machine->compiler);
  print_field(stdout, ", ", "platform", machine->platform);
  print_field(stdout, ", ", "device", machine->device.text);
  print_field(stdout, ", ", "driver", machine->driver);
  print_field(stdout, ", ", "pci_address", machine->pci_address.text);
  printf(", \"ordinal\": %d, \"copy_threads\": %zu", machine->ordinal, machine->copy_threads);
  printf(", \"numa_node\": %d, \"standin\": %s}", machine->numa_node,
         machine->is_standin ? "true" : "false");
}

void report_begin(const char *benchmark, const char *summary) {
  hardware machine = describe_hardware();
  open_section(&targets);
  open_section(&notes);
  rows = 0;
  last_trial = (label){""};
  if (bench_settings.json) {
    print_field(stdout, "{", "benchmark", benchmark);
    printf(", \"quick\": %s", bench_settings.quick ? "true" : "false");
    print_hardware(&machine);
    printf(", \"rows\": [");
  } else {
    printf("%s: %s\n%s, %zu CPUs; platform %s, device %d: %s\n\n", benchmark, summary,
           machine.cpu.text, machine.cpus, machine.platform, machine.ordinal, machine.device.text);
  }
  if (bench_settings.quick) {
    report_note("A quick run shrinks the work, so its figures settle no target.");
  }
  if (machine.is_standin) {
    report_note("The driver is a stand-in, so nothing is timed: these are its counts.");
  }
}

void report_end(void) {
  (void)fputs(bench_settings.json ? "]" : "", stdout);
  close_section(&targets, "targets");
  close_section(&notes, "notes");
  (void)fputs(bench_settings.json ? "}" : "\n", stdout);
  if (fflush(stdout) != 0) {
    fail("cannot write the results");
  }
}

// A table names each trial once.
static void begin_row(const trial *job, const subject *who, const char *columns) {
  if (bench_settings.json) {
    printf("%s", separator(&rows));
    print_field(stdout, "{", "case", job->name.text);
    print_field(stdout, ", ", "subject", who->name);
    printf(", \"bytes\": %zu", job->bytes);
    return;
  }
  if (rows++ == 0) {
    printf("%-44s %-24s %s\n", "case", "subject", columns);
  }
  bool repeats = strcmp(job->name.text, last_trial.text) == 0;
  printf("%-44s %-24s ", repeats ? "" : job->name.text, who->name);
  last_trial = job->name;
}

static label time_label(double ns) {
  return ns < 1e3   ? label_of("%.1f ns", ns)
         : ns < 1e6 ? label_of("%.2f us", ns / 1e3)
                    : label_of("%.2f ms", ns / 1e6);
}

void report_times(const trial *job, const subject *who) {
  begin_row(job, who, "    median        p99        CPU     GB/s");
  if (bench_settings.json) {
    printf(", \"median_ns\": %.1f, \"p99_ns\": %.1f", who->median_ns, who->p99_ns);
    if (who->cpu_ns > 0) {
      printf(", \"cpu_ns\": %.1f", who->cpu_ns);
    }
    if (who->peak_bytes > 0) {
      printf(", \"peak_bytes\": %zu", who->peak_bytes);
    }
    printf("}");
    return;
  }
  printf("%10s %10s %10s", time_label(who->median_ns).text, time_label(who->p99_ns).text,
         who->cpu_ns > 0 ? time_label(who->cpu_ns).text : "");
  if (job->bytes >= FY_KIB) {
    printf(" %8.3f", (double)job->bytes / who->median_ns);
  }
  if (who->peak_bytes > 0) {
    printf("  in %.1f MiB", (double)who->peak_bytes / FY_MIB);
  }
  printf("\n");
}

void report_counts(const trial *job, const subject *who, const counts *counted) {
  begin_row(job, who,
            "  calls submissions  copies   waits in program allocations   bus bytes host-copied");
  printf(
      bench_settings.json ? ", \"median_ns\": null, \"p99_ns\": null, \"counts\": {\"calls\": %g, "
                            "\"submissions\": %g, \"copies\": %g, \"waits\": %g, "
                            "\"program_waits\": %g, \"allocations\": %g, "
                            "\"bus_bytes\": %.0f, \"host_copied_bytes\": %.0f}}"
                          : "%7.5g %11.5g %7.5g %7.5g %10.5g %11.5g %11.0f %11.0f\n",
      counted->calls, counted->submissions, counted->copies, counted->waits, counted->program_waits,
      counted->allocations, counted->bus_bytes, counted->host_copied_bytes);
}

void report_note(const char *format, ...) {
  char text[512];
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  if (fflush(notes.stream) == 0 && strstr(notes.text, text) != NULL) {
    return;
  }
  const char *before = separator(&notes.entries);
  if (bench_settings.json) {
    (void)fputs(before, notes.stream);
    print_string(notes.stream, text);
  } else {
    (void)fprintf(notes.stream, "%s\n", text);
  }
}

static void add_target(label name, const char *peer, double ratio, double target, bool at_most) {
  if (ratio == 0) {
    return;
  }
  bool is_met = at_most ? ratio <= target : ratio >= target;
  const char *before = separator(&targets.entries);
  if (!bench_settings.json) {
    const char *verdict = is_met ? "met" : "MISSED";
    (void)fprintf(targets.stream, "%-6s %-54s %7.2fx the %s of %s (at %s %gx)\n",
                  bench_settings.quick ? "" : verdict, name.text, ratio, at_most ? "cost" : "speed",
                  peer, at_most ? "most" : "least", target);
    return;
  }
  (void)fputs(before, targets.stream);
  print_field(targets.stream, "{", "case", name.text);
  print_field(targets.stream, ", ", "peer", peer);
  (void)fprintf(targets.stream, ", \"ratio\": %.3f, \"target\": %g, \"at_most\": %s, \"met\": %s}",
                ratio, target, at_most ? "true" : "false", is_met ? "true" : "false");
}

void target_at_least(label name, const char *peer, double ratio, double target) {
  add_target(name, peer, ratio, target, false);
}

void target_at_most(label name, const char *peer, double ratio, double target) {
  add_target(name, peer, ratio, target, true);
}
