/* stats.h and fasttext.h as Python sees them. */
#include "buffers.h"

#include "fasttext.h"
#include "stats.h"

static PyObject *py_count_stats(PyObject *self, PyObject *args) {
    struct {
        Py_buffer classes;
        Slices texts;
        Py_buffer out;
    } given = {0};
    Slices *texts = &given.texts;
    int what;
    if (!PyArg_ParseTuple(args, "y*y*y*y*iw*", &given.classes, &texts->data, &texts->starts,
                          &texts->stops, &what, &given.out)) {
        return NULL;
    }
    const Py_ssize_t count = count_of(&texts->starts);
    const int fits = total_size(texts) >= 0 && longest_of(texts) < INT32_MAX &&
                     given.classes.len == CODE_POINTS &&
                     given.out.len == count * (Py_ssize_t)sizeof(Stats);
    Counter c = {0};
    const int is_ready = fits && !counter_prepare(&c, given.classes.buf, longest_of(texts), what);
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0; i < count && is_ready; i++) {
        size_t size;
        const u8 *text = text_at(texts, i, &size);
        count_stats(&c, text, size, what, (Stats *)given.out.buf + i);
    }
    Py_END_ALLOW_THREADS
    counter_release(&c);
    RELEASE(given);
    return is_ready ? Py_NewRef(Py_None) : fits ? PyErr_NoMemory() : wrong_size();
}

static PyObject *py_strip_spaces(PyObject *self, PyObject *args) {
    struct {
        Py_buffer classes;
        Slices texts;
    } given = {0};
    Slices *texts = &given.texts;
    if (!PyArg_ParseTuple(args, "y*y*w*w*", &given.classes, &texts->data, &texts->starts,
                          &texts->stops)) {
        return NULL;
    }
    const int fits = total_size(texts) >= 0 && given.classes.len == CODE_POINTS;
    int64_t *const starts = texts->starts.buf, *const stops = texts->stops.buf;
    for (Py_ssize_t i = 0; i < count_of(&texts->starts) && fits; i++) {
        strip_spaces(given.classes.buf, texts->data.buf, starts + i, stops + i);
    }
    RELEASE(given);
    return fits ? Py_NewRef(Py_None) : wrong_size();
}

static PyObject *py_find_entries(PyObject *self, PyObject *args) {
    struct {
        Py_buffer data, stops;
    } given = {0};
    if (!PyArg_ParseTuple(args, "y*w*", &given.data, &given.stops)) {
        return NULL;
    }
    const int failed =
        find_entries(given.data.buf, given.data.len, given.stops.buf, count_of(&given.stops));
    RELEASE(given);
    return PyBool_FromLong(!failed);
}

static PyObject *py_index_entries(PyObject *self, PyObject *args) {
    struct {
        StringBuffers entries;
        Py_buffer index;
    } given = {0};
    if (!PyArg_ParseTuple(args, "y*y*w*", &given.entries.data, &given.entries.edges,
                          &given.index)) {
        return NULL;
    }
    const Strings entries = strings_of(&given.entries);
    const size_t size = given.index.len / sizeof(int32_t);
    const int fits = is_power_of_two(size) && size > (size_t)entries.count;
    if (fits) {
        index_entries(&entries, given.index.buf, size);
    }
    RELEASE(given);
    return fits ? Py_NewRef(Py_None) : wrong_size();
}

/* The model's arrays must agree with its sizes, which fasttext_model.py has checked. */
static PyObject *py_text_vectors(PyObject *self, PyObject *args) {
    struct {
        StringBuffers entries;
        Py_buffer index, rows, kept, cache;
        Slices texts;
        Py_buffer out;
    } given = {0};
    Slices *texts = &given.texts;
    long long sizes[6];
    if (!PyArg_ParseTuple(args, "(LLLLLL)y*y*y*y*y*w*y*y*y*w*", sizes, sizes + 1, sizes + 2,
                          sizes + 3, sizes + 4, sizes + 5, &given.entries.data,
                          &given.entries.edges, &given.index, &given.rows, &given.kept,
                          &given.cache, &texts->data, &texts->starts, &texts->stops, &given.out)) {
        return NULL;
    }
    FastText m = {sizes[0],
                  sizes[1],
                  sizes[2],
                  sizes[3],
                  sizes[4],
                  sizes[5],
                  strings_of(&given.entries),
                  given.index.buf,
                  given.index.len / sizeof(int32_t),
                  given.rows.buf,
                  given.kept.len ? given.kept.buf : NULL,
                  given.cache.buf,
                  1};
    while (2 * m.cache_slots * slot_size(&m) <= (size_t)given.cache.len) {
        m.cache_slots *= 2;
    }
    const Py_ssize_t count = count_of(&texts->starts);
    const int fits = total_size(texts) >= 0 && slot_size(&m) <= (size_t)given.cache.len &&
                     given.out.len == count * m.width * (Py_ssize_t)sizeof(double);
    int failed = 0;
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0; i < count && fits && !failed; i++) {
        size_t size;
        const u8 *text = text_at(texts, i, &size);
        failed = text_vector(&m, text, size, (double *)given.out.buf + i * m.width);
    }
    Py_END_ALLOW_THREADS
    RELEASE(given);
    return !fits ? wrong_size() : failed ? PyErr_NoMemory() : Py_NewRef(Py_None);
}

PyMethodDef quality_functions[] = {
    METHOD("count_stats", py_count_stats),   METHOD("strip_spaces", py_strip_spaces),
    METHOD("find_entries", py_find_entries), METHOD("index_entries", py_index_entries),
    METHOD("text_vectors", py_text_vectors), {0}};
