/* words.h as Python sees it. Each function takes the table of characters first. */
#include "buffers.h"

#include "words.h"

/* Returns -1 with an exception set. The Words must be released in either case. */
static int prepare(Words *w, const Py_buffer *table, const Slices *texts, int others_fit) {
    if (total_size(texts) < 0 || table->len != CODE_POINTS * sizeof(u32) || !others_fit) {
        wrong_size();
        return -1;
    }
    const int64_t *starts = texts->starts.buf;
    const int64_t *stops = texts->stops.buf;
    int64_t longest = 0;
    for (Py_ssize_t i = 0; i < count_of(&texts->starts); i++) {
        longest = stops[i] - starts[i] > longest ? stops[i] - starts[i] : longest;
    }
    if (words_prepare(w, table->buf, longest)) {
        PyErr_NoMemory();
        return -1;
    }
    return 0;
}

static const u8 *text_at(const Slices *texts, Py_ssize_t i, size_t *size) {
    const int64_t start = ((const int64_t *)texts->starts.buf)[i];
    *size = ((const int64_t *)texts->stops.buf)[i] - start;
    return (const u8 *)texts->data.buf + start;
}

static PyObject *py_fold_text(PyObject *self, PyObject *args) {
    struct {
        Py_buffer table, text;
    } given = {0};
    if (!PyArg_ParseTuple(args, "y*y*", &given.table, &given.text)) {
        return NULL;
    }
    Words w = {0};
    PyObject *result;
    if (given.table.len != CODE_POINTS * sizeof(u32)) {
        result = wrong_size();
    } else if (words_prepare(&w, given.table.buf, given.text.len)) {
        result = PyErr_NoMemory();
    } else {
        const u8 *text = given.text.buf;
        const size_t size = vector->fold_text(w.table, text, text + given.text.len, w.folded);
        result = PyUnicode_DecodeUTF8((const char *)w.folded, size, NULL);
    }
    words_release(&w);
    RELEASE(given);
    return result;
}

static PyObject *py_sketches(PyObject *self, PyObject *args) {
    struct {
        Py_buffer table;
        Slices texts;
        Py_buffer out;
    } given = {0};
    Slices *texts = &given.texts;
    if (!PyArg_ParseTuple(args, "y*y*y*y*w*", &given.table, &texts->data, &texts->starts,
                          &texts->stops, &given.out)) {
        return NULL;
    }
    const Py_ssize_t count = count_of(&texts->starts);
    const int fits = (size_t)given.out.len == count * SKETCH_VALUES * sizeof(uint16_t);
    Words w = {0};
    const int failed = prepare(&w, &given.table, texts, fits);
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0; i < count && !failed; i++) {
        size_t size;
        const u8 *text = text_at(texts, i, &size);
        make_sketch(&w, text, size, (uint16_t *)given.out.buf + i * SKETCH_VALUES);
    }
    Py_END_ALLOW_THREADS
    words_release(&w);
    RELEASE(given);
    return failed ? NULL : Py_NewRef(Py_None);
}

/* The texts' runs that pass the filter go to `out`, back to back, and their counts to `counts`. */
static PyObject *py_word_runs(PyObject *self, PyObject *args) {
    struct {
        Py_buffer table;
        Slices texts;
        Py_buffer filter, out, counts;
    } given = {0};
    Slices *texts = &given.texts;
    Py_ssize_t length;
    if (!PyArg_ParseTuple(args, "y*y*y*y*ny*w*w*", &given.table, &texts->data, &texts->starts,
                          &texts->stops, &length, &given.filter, &given.out, &given.counts)) {
        return NULL;
    }
    const Py_ssize_t count = count_of(&texts->starts);
    const Py_ssize_t filter_words = count_of(&given.filter);
    const int fits = length > 0 && filter_words > 1 && count_of(&given.counts) == count &&
                     count_of(&given.out) >= total_size(texts) / 2 + count;
    Words w = {0};
    const int failed = prepare(&w, &given.table, texts, fits);
    int64_t *counts = given.counts.buf;
    u64 *to = given.out.buf;
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0; i < count && !failed; i++) {
        size_t size;
        const u8 *text = text_at(texts, i, &size);
        const size_t runs = hash_runs(&w, text, size, length);
        const int bits = 63 - __builtin_clzll(filter_words);
        counts[i] = pass_filter(w.hashes, runs, given.filter.buf, bits, to);
        to += counts[i];
    }
    Py_END_ALLOW_THREADS
    words_release(&w);
    RELEASE(given);
    return failed ? NULL : Py_NewRef(Py_None);
}

PyMethodDef word_functions[] = {METHOD("fold_text", py_fold_text),
                                METHOD("sketches", py_sketches),
                                METHOD("word_runs", py_word_runs),
                                {0}};
