# Finding the cells of rows of text. A run of rows is read, and the spots of the wanted cells are noted. The
# run stops early, at the start of a row, if that row is anything but plain.
#
# The text ends with a line end, which stops every search, and SC_PADDING bytes after it can be read.

cdef extern from "text.h" nogil:
    enum: SC_PADDING
    const char* sc_next_stop(const char* text, char highest)

cdef enum:
    RUN_ROWS = 256  # their text and spots stay in the processor's first cache until they are converted

cdef struct Branch:  # a node in the tree of wanted fields. Its index selects its spots; the root is 0.
    Word name  # if its text is NULL, its size is the index of a cell or of an array's item
    int first_child, next_sibling  # or 0

cdef struct Layout:
    const Branch* branches
    const int* branch_of_cell  # for each index up to `width`
    Py_ssize_t width, branch_count
    Word header
    char delimiter

cdef struct RowRun:
    const char* text
    Py_ssize_t at, limit
    Py_ssize_t count
    uint64_t* spots  # RUN_ROWS for each branch
    uint32_t starts[RUN_ROWS + 1]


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
