// This file splits MLIR's text into tokens, so that no string, comment or symbol is mistaken for an
// attribute.
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "xla/pjrt/mlir.h"

typedef struct token {
  const char *start;
  const char *end;
} token;

static bool is_in_name(char c) {
  return isalnum((unsigned char)c) || c == '_' || c == '.' || c == '$';
}

static const char *skip_space(const char *at) {
  for (;;) {
    at += strspn(at, " \t\r\n");
    if (at[0] != '/' || at[1] != '/') {
      return at;
    }
    at += strcspn(at, "\r\n");
  }
}

static const char *end_of_string(const char *at) {
  for (at++; *at != '\0' && *at != '"'; at++) {
    at += at[0] == '\\' && at[1] != '\0';
  }
  return at + (*at == '"');
}

// The token is empty at the end of the text.
static token token_at(const char *at) {
  token found = {skip_space(at), NULL};
  at = found.start;
  if (*at == '"') {
    at = end_of_string(at);
  } else if (*at != '\0' && (is_in_name(*at) || strchr("@%^#!", *at) != NULL)) {
    do {
      at++;
    } while (is_in_name(*at));
  } else {
    at += *at != '\0';
  }
  found.end = at;
  return found;
}

// The name of an attribute or an operation may be written with quotes or without.
static bool is_name(token word, const char *name) {
  size_t quotes = *word.start == '"' ? 2 : 0;
  return (size_t)(word.end - word.start) == strlen(name) + quotes &&
         memcmp(word.start + quotes / 2, name, strlen(name)) == 0;
}

// Sets the count only if `word` begins the attribute `name`.
static void read_count(token word, const char *name, int64_t *out_count) {
  if (!is_name(word, name) || *token_at(word.end).start != '=') {
    return;
  }
  token value = token_at(token_at(word.end).end);
  char *end;
  int64_t count = strtoll(value.start, &end, strncmp(value.start, "0x", 2) == 0 ? 16 : 10);
  *out_count = end == value.end && count > 0 ? count : FY_MLIR_UNREADABLE;
}

static bool is_shardys(token word) {
  return strncmp(word.start, "#sdy.", strlen("#sdy.")) == 0 || is_name(word, "sdy.mesh") ||
         is_name(word, FY_MLIR_SHARDY_MESHES);
}

fy_mlir_facts fy_mlir_read_text(const char *text) {
  fy_mlir_facts facts = {0};
  // In both of MLIR's forms, a module's attributes are inside one pair of braces and nothing else.
  int64_t depth = 0;
  for (token word = token_at(text); word.start != word.end; word = token_at(word.end)) {
    depth +=
        (*word.start == '{' || *word.start == '(') - (*word.start == '}' || *word.start == ')');
    facts.uses_shardy = facts.uses_shardy || is_shardys(word);
    if (depth == 1) {
      read_count(word, FY_MLIR_REPLICAS, &facts.replicas);
      read_count(word, FY_MLIR_PARTITIONS, &facts.partitions);
    }
  }
  return facts;
}
