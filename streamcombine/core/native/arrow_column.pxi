# The columns of an Arrow batch that a program reads, and their single cells.

cdef extern from "portable.h" nogil:
    struct ArrowArray:
        int64_t length, null_count, offset, n_buffers, n_children
        const void** buffers
        ArrowArray** children
        ArrowArray* dictionary
        void (*release)(ArrowArray*) noexcept nogil

cpdef enum:  # the members of ArrowForm, in arrow/types.py, that the extension reads
    NULLS, BITS, SIGNED, UNSIGNED, REALS, OFFSETS, VIEWS
    STRUCTS = 11

cdef enum:
    NO_COLUMN = -1  # in place of a form
    SCANNED = -2  # in place of a form: a column of scan.pxi

cdef struct ArrayView:
    int form
    int width  # bytes of one number or offset
    int tag
    bint is_checked  # all its text is known to be UTF-8
    bint refuses_nanos  # a time with digits past its microseconds is UNFIT, so that Python can warn of it
    int64_t multiply, divide  # from the stored unit to days or microseconds
    int64_t offset, length
    const uint8_t* validity  # NULL if there are no nulls
    const char* data  # numbers, offsets or views
    const char** text  # the buffers that hold characters
    ArrayView* dictionary
    const uint8_t* tags  # if it is SCANNED
    size_t text_size  # likewise; padding follows
    const uint32_t* codes  # likewise, or NULL; see Vector
    Py_ssize_t code_count


cdef inline int64_t signed_at(const ArrayView* array, int64_t at) noexcept nogil:
    cdef const char* item = array.data + at * array.width
    if array.width == 8:
        return <int64_t>sc_load64(item)
    if array.width == 4:
        return <int32_t>sc_load32(item)
    return <int16_t>sc_load16(item) if array.width == 2 else <int8_t>item[0]


cdef inline bint is_null(const ArrayView* array, int64_t at) noexcept nogil:
    return array.validity and not array.validity[at >> 3] >> (at & 7) & 1


cdef int array_cell(const ArrayView* array, int64_t row, int64_t* word, const char** text) noexcept nogil:
    """The tag of a cell, or UNFIT. For TEXT, `word` is its size."""
    cdef int64_t at = array.offset + row
    cdef const char* view
    cdef float single
    word[0] = 0
    if array.form == NULLS or is_null(array, at):
        return NONE
    if array.form == OFFSETS:
        text[0] = array.text[0] + signed_at(array, at)
        word[0] = signed_at(array, at + 1) - signed_at(array, at)
    elif array.form == VIEWS:
        view = array.data + 16 * at
        word[0] = sc_load32(view)
        text[0] = view + 4 if word[0] <= 12 else array.text[sc_load32(view + 8)] + sc_load32(view + 12)
    elif array.form == BITS:
        word[0] = array.data[at >> 3] >> (at & 7) & 1
    elif array.form == REALS and array.width == 4:
        memcpy(&single, array.data + 4 * at, 4)
        word[0] = sc_word(single)
    else:
        word[0] = signed_at(array, at)
        if array.form == UNSIGNED and word[0] < 0:
            if array.width == 8:
                return UNFIT
            word[0] += <int64_t>1 << 8 * array.width
        if array.dictionary:
            if not 0 <= word[0] < array.dictionary.length:
                return UNFIT
            return array_cell(array.dictionary, word[0], word, text)
        if array.tag in (DATE, NAIVE, UTC):
            return rescale(array, word)
        if array.tag == BOOL:  # stored as a byte
            word[0] = word[0] != 0
    return array.tag


cdef inline int rescale(const ArrayView* array, int64_t* word) noexcept nogil:
    cdef int64_t unit = DAY if array.tag == DATE else array.multiply
    if array.divide > 1:
        if array.refuses_nanos and word[0] % 1000:
            return UNFIT
        word[0] = floor_div(word[0], array.divide)
    if not <double>EARLIEST <= <double>word[0] * unit <= <double>LATEST:
        return UNFIT
    word[0] *= array.multiply
    return array.tag


cdef inline bint is_ascii(const char* text, int64_t size) noexcept nogil:
    cdef uint64_t seen = 0
    cdef int64_t at
    for at in range(size >> 3):
        seen |= sc_load64(text + 8 * at)
    if size >= 8:
        seen |= sc_load64(text + size - 8)
    for at in range(0 if size >= 8 else size):
        seen |= <uint8_t>text[at]
    return not seen & <uint64_t>0x8080808080808080


cdef bint is_utf8(const uint8_t* text, int64_t size) noexcept nogil:
    cdef const uint8_t* end = text + size
    cdef uint8_t lead, low, high
    cdef int rest
    while text < end:
        lead = text[0]
        text += 1
        if lead < 0x80:
            continue
        rest = 1 + (lead >= 0xE0) + (lead >= 0xF0)
        if not 0xC2 <= lead <= 0xF4 or end - text < rest:
            return False
        # The second byte's range rules out overlong forms, surrogates, and code points past U+10FFFF.
        low = 0xA0 if lead == 0xE0 else 0x90 if lead == 0xF0 else 0x80
        high = 0x9F if lead == 0xED else 0x8F if lead == 0xF4 else 0xBF
        while rest:
            if not low <= text[0] <= high:
                return False
            text += 1
            low, high, rest = 0x80, 0xBF, rest - 1
    return True


cdef bint are_short_ascii_views(const char* view, int64_t count) noexcept nogil:
    cdef uint64_t seen = 0, room = 0
    cdef int64_t at
    for at in range(count):
        room |= 12 - sc_load32(view + 16 * at)
        seen |= sc_load64(view + 16 * at) | sc_load64(view + 16 * at + 8)
    return not room >> 63 and not seen & <uint64_t>0x8080808080808080


cdef bint has_valid_text(const ArrayView* array, int64_t start, int64_t count) noexcept nogil:
    """False if a text cell is not UTF-8, which Parquet readers do not check."""
    cdef const ArrayView* entries = array.dictionary
    cdef int64_t first = array.offset + start, row, begin, size = 0
    cdef const char* text = NULL
    if (entries.tag if entries else array.tag) != TEXT or count == 0 or entries and entries.is_checked:
        return True
    if array.form == OFFSETS:
        begin = signed_at(array, first)
        if is_ascii(array.text[0] + begin, signed_at(array, first + count) - begin):
            return True
    elif array.form == VIEWS and are_short_ascii_views(array.data + 16 * first, count):
        return True
    for row in range(start, start + count):
        if array_cell(array, row, &size, &text) == TEXT and not is_ascii(text, size):
            if not is_utf8(<const uint8_t*>text, size):
                return False
    return True


cdef bint open_view(ArrayView* view, const ArrowArray* array, object kind, int64_t skip) except -1:
    """False if the array lacks the buffers of `kind`. `skip` is the sum of the offsets of its parents."""
    cdef int form = kind.form
    view.form, view.width, view.tag = form, kind.width, kind.tag
    view.multiply, view.divide = kind.multiply, kind.divide
    view.offset, view.length = array.offset + skip, array.length - skip
    if form == NULLS:
        return array.n_buffers <= 1
    if form == VIEWS:
        if array.n_buffers < 3:
            return False
    elif array.n_buffers != (3 if form == OFFSETS else 1 if form == STRUCTS else 2):
        return False
    if (array.dictionary == NULL) != (kind.dictionary is None) or array.n_children != len(kind.children):
        return False
    view.validity = <const uint8_t*>array.buffers[0] if array.null_count else NULL
    if form != STRUCTS:
        view.data, view.text = <const char*>array.buffers[1], <const char**>array.buffers + 2
    return True


@cython.final
cdef class Columns:
    """The column, if any, that each step of a program reaches. It never changes, so threads may share it."""

    cdef ArrayView* views  # one for each step, and then one for the dictionary of each
    cdef Py_ssize_t count
    cdef int64_t length
    cdef object owner  # keeps the memory alive
    cdef object coding  # columns that share this, if it is not None, give a text the same code

    def __dealloc__(self):
        sc_free(self.views)

    cdef bint open_step(self, Py_ssize_t step, const ArrowArray* array, object route) except -1:
        cdef ArrayView* view = self.views + step
        cdef ArrayView* entries = view + self.count
        cdef int64_t skip = 0, child
        children, kind, view.refuses_nanos = route
        for child in children:
            if not 0 <= child < array.n_children:
                return False
            skip, array = skip + array.offset, array.children[child]
        if not open_view(view, array, kind, skip) or view.length < self.length:
            return False
        if view.form != NULLS and array.dictionary:
            view.dictionary, entries.refuses_nanos = entries, view.refuses_nanos
            if not open_view(entries, array.dictionary, kind.dictionary, 0):
                return False
            entries.is_checked = entries.length <= self.length and has_valid_text(entries, 0, entries.length)
        return True


cdef Columns new_columns(Py_ssize_t steps, int64_t length, object owner):
    """No step has a column yet."""
    cdef Columns columns = Columns.__new__(Columns)
    cdef Py_ssize_t step
    columns.count, columns.length, columns.owner = steps, length, owner
    columns.views = <ArrayView*>zeroed(2 * sizeof(ArrayView) * steps + 1)
    for step in range(steps):
        columns.views[step].form = NO_COLUMN
    return columns


def open_columns(routes, uintptr_t address, owner):
    cdef const ArrowArray* batch = <const ArrowArray*>address
    cdef Columns columns = new_columns(len(routes), batch.length, owner)
    cdef Py_ssize_t step
    for step in range(columns.count):
        if routes[step] is not None and not columns.open_step(step, batch, routes[step]):
            return None
    return columns
