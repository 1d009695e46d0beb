# Finding the cells of rows of text. A run of rows is read, and the spots of the wanted cells are noted. The
# run stops early, at the start of a row, if that row is anything but plain.
#
# The text ends with a line end, which stops every search, and SC_PADDING bytes after it can be read.

cdef extern from "text.h" nogil:
    enum: SC_PADDING
    size_t sc_list_marks(const char* text, size_t start, size_t stop, char delimiter, uint32_t* offsets)
    const char* sc_next_stop(const char* text, char highest)

cdef enum:
    RUN_ROWS = 256  # their text and spots stay in the processor's first cache until they are converted
    MARKED_BYTES = 1024

cdef struct Branch:  # a place that a row may have. Its number is that of its spots; the row itself is 0.
    Word name  # with no text, its size is an index
    int first_child, next_sibling  # or 0

cdef struct Layout:
    const Branch* branches
    const int* branch_of_cell  # for each index up to `width`
    Py_ssize_t width
    Word header
    char delimiter

cdef struct RowRun:
    const char* text
    Py_ssize_t at, limit
    Py_ssize_t count
    uint64_t* spots  # RUN_ROWS for each branch, all NO_SPOT at first
    uint32_t starts[RUN_ROWS + 1]

cdef struct Marks:  # the offsets of delimiters, quotes and line ends
    Py_ssize_t listed_to
    const uint32_t* next
    const uint32_t* end
    uint32_t offsets[MARKED_BYTES + 8]


@cython.final
cdef class HeldText:
    """The memory of bytes or a view of them, which nothing can change while a loop reads it."""

    cdef const char* text
    cdef Py_ssize_t size
    cdef Py_buffer view

    def __cinit__(self, given):
        if type(given.obj if type(given) is memoryview else given) is not bytes:
            raise TypeError("expected bytes, or a view of them")
        PyObject_GetBuffer(given, &self.view, PyBUF_SIMPLE)
        self.text, self.size = <const char*>self.view.buf, self.view.len

    def __dealloc__(self):
        PyBuffer_Release(&self.view)


cdef inline bint is_line_end(char character) noexcept nogil:
    return character == c"\n" or character == c"\r"


cdef inline bint begins_row(RowRun* run) noexcept nogil:
    """Steps over empty lines. False if the run is over."""
    while run.at < run.limit and is_line_end(run.text[run.at]):
        run.at += 1
    run.starts[run.count] = run.at
    return run.at < run.limit and run.count < RUN_ROWS


cdef const uint32_t* list_marks(Marks* marks, const RowRun* run, char delimiter) noexcept nogil:
    """At least one more mark. Past the end of the text, that is its limit."""
    cdef Py_ssize_t count = 0, start
    while count == 0 and marks.listed_to < run.limit:
        start, marks.listed_to = marks.listed_to, min(marks.listed_to + MARKED_BYTES, run.limit)
        count = sc_list_marks(run.text, start, marks.listed_to, delimiter, marks.offsets)
    if count == 0:
        marks.offsets[0], count = run.limit, 1
    marks.end = marks.offsets + count
    return marks.offsets


cdef inline Py_ssize_t next_mark(
    const uint32_t** next, Marks* marks, const RowRun* run, char delimiter
) noexcept nogil:
    if sc_unlikely(next[0] == marks.end):
        next[0] = list_marks(marks, run, delimiter)
    cdef Py_ssize_t mark = next[0][0]
    next[0] += 1
    return mark


cdef inline uint64_t cell_with_quote(
    Py_ssize_t start, Py_ssize_t* mark, const uint32_t** next, Marks* marks, const RowRun* run, char delimiter
) noexcept nogil:
    """The spot of a cell whose first mark is a quote, or NO_SPOT. `mark` moves to the end of the cell."""
    cdef const char* text = run.text
    cdef Py_ssize_t opening = mark[0], closing, at = start
    cdef int kind = QUOTED
    while text[at] == c" ":
        at += 1
    if at < opening:  # as in 5" disk
        while text[mark[0]] == c'"':
            mark[0] = next_mark(next, marks, run, delimiter)
        return spot(start, mark[0], BARE)
    while True:
        closing = next_mark(next, marks, run, delimiter)
        if closing >= run.limit:
            return NO_SPOT
        if text[closing] == c'"':
            mark[0] = next_mark(next, marks, run, delimiter)
            if mark[0] != closing + 1:
                return NO_SPOT
            if text[mark[0]] != c'"':
                return spot(opening + 1, closing, kind)
            kind = DOUBLED


cdef inline bint is_unusual_row(const Layout* layout, const char* text, const char* end) noexcept nogil:
    """Whether it may be blank, or the header again."""
    if end - text == layout.header.size and text[0] == layout.header.text[0]:
        if memcmp(text, layout.header.text, end - text) == 0:
            return True
    if sc_load32(text) & 0xFFFFFF == 0xBFBBEF:  # a byte-order mark
        return True
    while text < end and (is_blank(text[0]) or text[0] == c'"' or text[0] == layout.delimiter):
        text += 1
    return text == end


cdef void delimited_rows(const Layout* layout, RowRun* run, Marks* marks) noexcept nogil:
    cdef const char* text = run.text
    cdef const uint32_t* next = marks.next
    cdef const int* branch_of_cell = layout.branch_of_cell
    cdef uint64_t* spots = run.spots
    cdef Py_ssize_t at = run.at, count = 0, limit = run.limit, width = layout.width, start, mark, cell
    cdef char delimiter = layout.delimiter
    cdef uint64_t found
    while at < limit and count < RUN_ROWS:
        run.starts[count], start, cell = at, at, 0
        while True:
            mark = next_mark(&next, marks, run, delimiter)
            found = spot(start, mark, BARE)
            if text[mark] == c'"':
                found = cell_with_quote(start, &mark, &next, marks, run, delimiter)
                if found == NO_SPOT:
                    break
            if cell < width:
                spots[branch_of_cell[cell] * RUN_ROWS + count] = found
            elif mark > start:
                found = NO_SPOT
                break
            start, cell = mark + 1, cell + 1
            if text[mark] != delimiter:
                break
        if mark > at or found == NO_SPOT:
            if found == NO_SPOT or cell < width or is_unusual_row(layout, text + at, text + mark):
                break
            count += 1
        at = start
        if text[mark] == c"\r" and text[at] == c"\n" and at < limit:
            at = next_mark(&next, marks, run, delimiter) + 1
    run.at, run.count, run.starts[count], marks.next = at, count, at, next
