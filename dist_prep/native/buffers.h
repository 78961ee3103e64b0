/* Python's buffers as the module*.c files take them: named, checked and released. */
#pragma once
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "native.h"

/* Each call keeps its buffers in a struct that holds nothing else, so that one loop frees them. */
#define RELEASE(buffers) release((Py_buffer *)&(buffers), sizeof(buffers) / sizeof(Py_buffer))

static inline void release(Py_buffer *buffers, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (buffers[i].obj) {
            PyBuffer_Release(buffers + i);
        }
    }
}

static inline PyObject *wrong_size(void) {
    PyErr_SetString(PyExc_ValueError, "a buffer has the wrong size");
    return NULL;
}

/* Of a buffer of int64. */
static inline Py_ssize_t count_of(const Py_buffer *numbers) {
    return numbers->len / sizeof(int64_t);
}

static inline int is_power_of_two(size_t number) {
    return number && !(number & (number - 1));
}

/* Byte strings that lie back to back, with one more edge than there are strings. */
typedef struct {
    Py_buffer data, edges;
} StringBuffers;

static inline Strings strings_of(const StringBuffers *given) {
    return (Strings){given->data.buf, given->edges.buf, count_of(&given->edges) - 1};
}

typedef struct {
    Py_buffer data, starts, stops;
} Slices;

/* The slices' bytes in all, or -1 if a slice lies outside the data. */
static inline Py_ssize_t total_size(const Slices *slices) {
    if (slices->starts.len != slices->stops.len) {
        return -1;
    }
    const int64_t *starts = slices->starts.buf;
    const int64_t *stops = slices->stops.buf;
    Py_ssize_t total = 0;
    for (Py_ssize_t i = 0; i < count_of(&slices->starts); i++) {
        if (starts[i] < 0 || starts[i] > stops[i] || stops[i] > slices->data.len) {
            return -1;
        }
        total += stops[i] - starts[i];
    }
    return total;
}

static inline const u8 *text_at(const Slices *texts, Py_ssize_t i, size_t *size) {
    const int64_t start = ((const int64_t *)texts->starts.buf)[i];
    *size = ((const int64_t *)texts->stops.buf)[i] - start;
    return (const u8 *)texts->data.buf + start;
}

static inline size_t longest_of(const Slices *texts) {
    size_t longest = 0;
    for (Py_ssize_t i = 0; i < count_of(&texts->starts); i++) {
        size_t size;
        text_at(texts, i, &size);
        longest = size > longest ? size : longest;
    }
    return longest;
}

#define METHOD(name, function) {name, (PyCFunction)function, METH_VARARGS, NULL}
extern PyType_Spec kernel_spec;
extern PyMethodDef word_functions[], quality_functions[];
