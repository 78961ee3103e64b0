/* A driver's input is a series of buffers, each after its size. */
#pragma once
#include <stdio.h>

#include "native.h"

static size_t size; /* of the last buffer */

static void *next(void) {
    void *data = fread(&size, 8, 1, stdin) ? malloc(size + PADDING) : NULL;
    if (!data || fread(data, 1, size, stdin) != size) {
        abort();
    }
    return data;
}

static Strings next_strings(void) {
    const u8 *data = next();
    const int64_t *bounds = next();
    return (Strings){data, bounds, size / 8 - 1};
}
