/* words.h and sketch.h as Python sees them. The table of characters comes first. */
#include "buffers.h"

#include "sketch.h"

/* Returns -1 with an exception set. The Words must be released in either case. */
static int prepare(Words *w, const Py_buffer *table, const Slices *texts, int others_fit) {
    if (total_size(texts) < 0 || table->len != CODE_POINTS * sizeof(u32) || !others_fit) {
        wrong_size();
        return -1;
    }
    if (words_prepare(w, table->buf, longest_of(texts))) {
        PyErr_NoMemory();
        return -1;
    }
    return 0;
}

static PyObject *py_spaced_words(PyObject *self, PyObject *args) {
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
        const size_t size =
            with_single_spaces(w.folded, fold_without_links(&w, text, given.text.len));
        result = PyUnicode_DecodeUTF8((const char *)w.folded, size, NULL);
    }
    words_release(&w);
    RELEASE(given);
    return result;
}

/* The spans of all the texts go to `spans`, and their counts to `counts`. */
static PyObject *py_find_unstable(PyObject *self, PyObject *args) {
    struct {
        Py_buffer table;
        Slices texts;
        Py_buffer spans, counts;
    } given = {0};
    Slices *texts = &given.texts;
    if (!PyArg_ParseTuple(args, "y*y*y*y*w*w*", &given.table, &texts->data, &texts->starts,
                          &texts->stops, &given.spans, &given.counts)) {
        return NULL;
    }
    const Py_ssize_t count = count_of(&texts->starts), size = total_size(texts);
    const int fits = size >= 0 && given.table.len == CODE_POINTS * sizeof(u32) &&
                     count_of(&given.counts) == count &&
                     count_of(&given.spans) / 2 >= size / 3 + count;
    const int64_t *const starts = texts->starts.buf, *const stops = texts->stops.buf;
    int64_t *spans = given.spans.buf, *const counts = given.counts.buf;
    for (Py_ssize_t i = 0; i < count && fits; spans += 2 * counts[i++]) {
        counts[i] = find_unstable(given.table.buf, texts->data.buf, starts[i], stops[i], spans);
    }
    RELEASE(given);
    return fits ? Py_NewRef(Py_None) : wrong_size();
}

static int needs_nfkc(const Words *w, const u8 *text, size_t size) {
    return vector->next_unstable(w->table, text, text + size) < text + size;
}

/* The texts are the parts of the first record, then those of the second, and so on.
 *
 * `raw` marks the records that have not been normalized. One that needs it keeps its mark and is
 * left out, and the others lose theirs. */
static PyObject *py_sketches(PyObject *self, PyObject *args) {
    struct {
        Py_buffer table;
        Slices texts;
        Py_buffer raw, out;
    } given = {0};
    Slices *texts = &given.texts;
    int parts, first_answer;
    if (!PyArg_ParseTuple(args, "y*y*y*y*w*iiw*", &given.table, &texts->data, &texts->starts,
                          &texts->stops, &given.raw, &parts, &first_answer, &given.out)) {
        return NULL;
    }
    const Py_ssize_t count = given.out.len / sizeof(Sketch);
    const int fits = 0 < parts && parts <= MOST_PARTS &&
                     count * parts == count_of(&texts->starts) && given.raw.len == count;
    u8 *const raw = given.raw.buf;
    Words w = {0};
    const int failed = prepare(&w, &given.table, texts, fits);
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0; i < count && !failed; i++) {
        Part record[MOST_PARTS];
        int is_left_out = 0;
        for (int n = 0; n < parts; n++) {
            record[n].text = text_at(texts, i * parts + n, &record[n].size);
            is_left_out |= raw[i] && needs_nfkc(&w, record[n].text, record[n].size);
        }
        raw[i] = is_left_out;
        if (!is_left_out) {
            make_sketch(&w, record, parts, first_answer, (Sketch *)given.out.buf + i);
        }
    }
    Py_END_ALLOW_THREADS
    words_release(&w);
    RELEASE(given);
    return failed ? NULL : Py_NewRef(Py_None);
}

/* Row by row, for two arrays of the fine halves of sketches. */
static PyObject *py_similarities(PyObject *self, PyObject *args) {
    struct {
        Py_buffer ours, theirs, out;
    } given = {0};
    int parts;
    if (!PyArg_ParseTuple(args, "y*y*iw*", &given.ours, &given.theirs, &parts, &given.out)) {
        return NULL;
    }
    const Py_ssize_t count = given.out.len / sizeof(float);
    const int fits = 0 < parts && parts <= MOST_PARTS && given.ours.len == given.theirs.len &&
                     count_of(&given.ours) == count * FINE_WORDS;
    const u64 *ours = given.ours.buf, *theirs = given.theirs.buf;
    for (Py_ssize_t i = 0; i < count && fits; i++) {
        ((float *)given.out.buf)[i] =
            similarity(ours + i * FINE_WORDS, theirs + i * FINE_WORDS, parts);
    }
    RELEASE(given);
    return fits ? Py_NewRef(Py_None) : wrong_size();
}

static Filter filter_of(const Py_buffer *words) {
    return (Filter){words->buf, count_of(words)};
}

static int is_a_filter(const Py_buffer *words) {
    return count_of(words) > 1 && is_power_of_two(count_of(words));
}

static PyObject *py_fill_filter(PyObject *self, PyObject *args) {
    struct {
        Py_buffer filter, samples;
    } given = {0};
    if (!PyArg_ParseTuple(args, "w*y*", &given.filter, &given.samples)) {
        return NULL;
    }
    const int fits = is_a_filter(&given.filter);
    if (fits) {
        fill_filter(filter_of(&given.filter), given.samples.buf, count_of(&given.samples));
    }
    RELEASE(given);
    return fits ? Py_NewRef(Py_None) : wrong_size();
}

static PyObject *py_find_equals(PyObject *self, PyObject *args) {
    struct {
        Py_buffer table, hashes, spans;
    } given = {0};
    if (!PyArg_ParseTuple(args, "y*y*w*", &given.table, &given.hashes, &given.spans)) {
        return NULL;
    }
    const int fits = count_of(&given.spans) == 2 * count_of(&given.hashes);
    if (fits) {
        find_equals(given.table.buf, count_of(&given.table), given.hashes.buf,
                    count_of(&given.hashes), given.spans.buf);
    }
    RELEASE(given);
    return fits ? Py_NewRef(Py_None) : wrong_size();
}

/* One length of runs that are sought, and where those that pass its filter go. */
typedef struct {
    Py_buffer filter, out, counts;
} Sought;

static int has_room(const Sought *sought, Py_ssize_t length, const Slices *texts) {
    const Py_ssize_t count = count_of(&texts->starts);
    return !length ||
           (length > 0 && is_a_filter(&sought->filter) && count_of(&sought->counts) == count &&
            count_of(&sought->out) >= total_size(texts) / 2 + count);
}

/* For two lengths, of which the second may be 0 for none: the texts' runs that pass its filter go
 * to `out`, back to back, and their counts to `counts`. The table must not keep operators.
 * `raw` is as for sketches. */
static PyObject *py_word_runs(PyObject *self, PyObject *args) {
    struct {
        Py_buffer table;
        Slices texts;
        Py_buffer raw;
        Sought sought[2];
    } given = {0};
    Slices *texts = &given.texts;
    Sought *sought = given.sought;
    Py_ssize_t lengths[2] = {0};
    if (!PyArg_ParseTuple(args, "y*y*y*y*w*ny*w*w*|ny*w*w*", &given.table, &texts->data,
                          &texts->starts, &texts->stops, &given.raw, lengths, &sought[0].filter,
                          &sought[0].out, &sought[0].counts, lengths + 1, &sought[1].filter,
                          &sought[1].out, &sought[1].counts)) {
        return NULL;
    }
    const int fits = has_room(sought, lengths[0], texts) &&
                     has_room(sought + 1, lengths[1], texts) &&
                     given.raw.len == count_of(&texts->starts);
    u8 *const raw = given.raw.buf;
    Words w = {0};
    const int failed = prepare(&w, &given.table, texts, fits);
    u64 *to[2] = {sought[0].out.buf, sought[1].out.buf};
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0; i < count_of(&texts->starts) && !failed; i++) {
        size_t size;
        const u8 *text = text_at(texts, i, &size);
        raw[i] = raw[i] && needs_nfkc(&w, text, size);
        const size_t folded = fold_without_links(&w, text, raw[i] ? 0 : size);
        const size_t words = vector->sum_words(w.folded, folded, w.sums);
        assert(words <= size / 2 + 1);
        for (int n = 0; n < 2 && lengths[n]; n++) {
            const size_t passed =
                vector->find_runs(w.sums, words, lengths[n], filter_of(&sought[n].filter), to[n]);
            ((int64_t *)sought[n].counts.buf)[i] = passed;
            to[n] += passed;
        }
    }
    Py_END_ALLOW_THREADS
    words_release(&w);
    RELEASE(given);
    return failed ? NULL : Py_NewRef(Py_None);
}

PyMethodDef word_functions[] = {
    METHOD("spaced_words", py_spaced_words), METHOD("fill_filter", py_fill_filter),
    METHOD("find_equals", py_find_equals),   METHOD("find_unstable", py_find_unstable),
    METHOD("sketches", py_sketches),         METHOD("similarities", py_similarities),
    METHOD("word_runs", py_word_runs),       {0}};
