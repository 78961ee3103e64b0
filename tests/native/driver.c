/* The C without Python, for another CPU: JSON lines to tokens. test_neon.py writes its input.
 *
 * The output has, for each line, the size of its "text" and the bytes of its tokens as two int64,
 * -1 for none; then that text and the tokens.
 */
#include "driver.h"

static void *next_or_null(void) {
    void *data = next();
    return size ? data : NULL;
}

static void unclassified(Kernel *k, u32 code) {
    abort();
}

/* The fields of Tables in native/tables.py, in their order, up to `classes`. */
static void read_kernel(Kernel *k) {
    Merges *m = &k->merges;
    const u32 *numbers = next();
    const MergeRow *rows = next();
    const u32 count = size / sizeof *rows;
    m->vocab_size = numbers[0];
    m->unknown = numbers[1];
    m->width = numbers[2];
    k->prefix = numbers[3];
    m->byte_ids = next_or_null();
    m->char_ids = next_or_null();
    k->pair_cuts = next();
    k->whole.pieces = next_strings();
    const u32 *whole_ids = next_or_null();
    for (Literals *set = k->literals; set < k->literals + 2; set++) {
        set->texts = next_strings();
        set->ids = next();
    }
    k->steps = next();
    k->step_count = size / sizeof(Step);
    const u8 *tables = next();
    memcpy(k->ascii_groups, tables, 128);
    memcpy(k->cuts_after, tables + 128, 16);
    memcpy(k->cuts_ahead, tables + 144, 16);
    k->classes = next();
    k->classify = unclassified;
    k->model = BPE; /* the other models have no code of their own for a CPU */
    if (kernel_prepare(k, calloc(kernel_size(k, count), 1), rows, count, whole_ids)) {
        abort();
    }
}

int main(void) {
    static Kernel kernel;
    choose_vector(0);
    fputs(vector->name, stderr);
    read_kernel(&kernel);
    const Strings lines = next_strings();
    const size_t total = lines.bounds[lines.count];
    const Fields fields = {
        {(const u8 *)"text", (int64_t[]){0, 4}, 1}, (int32_t[]){-1}, (int32_t[]){1}};
    const size_t room = 24 * total + PADDING;
    u8 *text = malloc(total + PADDING);
    u8 *tokens = malloc(room);
    for (size_t n = 0; n < lines.count; n++) {
        Found found;
        int64_t sizes[2] = {-1, -1};
        u8 *out = text;
        const u8 *line = lines.data + lines.bounds[n], *end = lines.data + lines.bounds[n + 1];
        if (extract(&fields, line, end, lines.data + total, text, &out, &found) &&
            found.kind == STRING) {
            int64_t count;
            sizes[0] = found.stop;
            sizes[1] =
                encode_texts(&kernel, text, &found.start, &found.stop, 1, &count, tokens, room) -
                tokens;
            if (count * kernel.merges.width != sizes[1]) {
                abort();
            }
        }
        fwrite(sizes, 8, 2, stdout);
        if (sizes[0] >= 0) {
            fwrite(text, 1, sizes[0], stdout);
            fwrite(tokens, 1, sizes[1], stdout);
        }
    }
    return 0;
}
