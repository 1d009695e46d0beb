# CSV in the terms of row_syntax.pxi. connectors/files/csv/syntax.py specifies it.
#
# The ends of cells are listed ahead, many bytes at a time. A row that has as many as the header needs nothing
# more. Any other, and one with a quote out of the usual, is read byte by byte.

cdef extern from "text.h" nogil:
    struct sc_search:
        size_t at
        uint64_t may_open
        bint is_stuck
    size_t sc_list_ends(
        const char* text, sc_search* search, size_t stop, size_t limit, char delimiter, uint32_t* offsets
    )

cdef enum:
    LISTED_BYTES = 2048  # at a time
    SPARE_ENDS = LISTED_BYTES + 2  # room for so many more than a row has

cdef struct CellEnds:
    sc_search search
    uint32_t* first  # first[-1] and next[-1] may be overwritten with the offset just before a row
    uint32_t* next
    uint32_t* end


cdef inline void list_from(CellEnds* ends, Py_ssize_t start) noexcept nogil:
    memset(&ends.search, 0, sizeof(sc_search))
    ends.search.at, ends.search.may_open = start, 1
    ends.next = ends.end = ends.first


cdef void list_more(CellEnds* ends, const Layout* layout, const RowRun* run) noexcept nogil:
    """Lists the ends of cells until it has a whole row's, the text ends, or it meets a stray quote."""
    cdef Py_ssize_t left = ends.end - ends.next, stop
    memmove(ends.first, ends.next, 4 * left)
    while left < layout.width and <Py_ssize_t>ends.search.at < run.limit and not ends.search.is_stuck:
        stop = min(<Py_ssize_t>ends.search.at + LISTED_BYTES, run.limit)
        left += sc_list_ends(run.text, &ends.search, stop, run.limit, layout.delimiter, ends.first + left)
    ends.next, ends.end = ends.first, ends.first + left


cdef Py_ssize_t end_of_cell(const RowRun* run, Py_ssize_t at, char delimiter) noexcept nogil:
    """The offset of the cell's end, or -1 if its quotes are not closed or text follows them."""
    cdef const char* text = run.text
    while text[at] == c" ":
        at += 1
    if text[at] != c'"':
        while text[at] != delimiter and not is_line_end(text[at]):
            at += 1
        return at
    while text[at] == c'"':
        at += 1
        while at < run.limit and text[at] != c'"':
            at += 1
        if at == run.limit:
            return -1
        at += 1
    return at if text[at] == delimiter or is_line_end(text[at]) else -1


cdef Py_ssize_t end_of_odd_row(const Layout* layout, RowRun* run, Py_ssize_t at) noexcept nogil:
    """Notes its spots. -1 if it has too few cells, or more that are not empty."""
    cdef Py_ssize_t cell = 0, end
    while True:
        end = end_of_cell(run, at, layout.delimiter)
        if end < 0 or cell >= layout.width and end > at:
            return -1
        if cell < layout.width:
            run.spots[layout.branch_of_cell[cell] * RUN_ROWS + run.count] = spot(at, end, DELIMITED)
        at, cell = end + 1, cell + 1
        if run.text[end] != layout.delimiter:
            return end if cell >= layout.width else -1


cdef bint is_unusual_row(const Layout* layout, const char* text, const char* end) noexcept nogil:
    """Whether it may be blank, or the header again."""
    if end - text == layout.header.size and memcmp(text, layout.header.text, end - text) == 0:
        return True
    if sc_load32(text) & 0xFFFFFF == 0xBFBBEF:  # a byte-order mark
        return True
    while text < end and (is_blank(text[0]) or text[0] == c'"' or text[0] == layout.delimiter):
        text += 1
    return text == end


cdef inline Py_ssize_t after_line_end(const RowRun* run, Py_ssize_t at) noexcept nogil:
    return at + 1 + (sc_load16(run.text + at) == 0x0A0D and at + 1 < run.limit)


cdef inline void read_even_rows(const Layout* layout, RowRun* run, CellEnds* ends) noexcept nogil:
    """Those whose ends are listed, up to one that has too many or few, or is unusual."""
    cdef const char* text = run.text
    cdef const Branch* branches = layout.branches
    cdef uint32_t* next = ends.next
    cdef const uint32_t* listed = ends.end
    cdef uint64_t* spots = run.spots
    cdef Py_ssize_t at = run.at, count = run.count, width = layout.width, branch, cell, end, others
    cdef Py_ssize_t branch_count = layout.branch_count, header_size = layout.header.size
    cdef char delimiter = layout.delimiter, header_start = layout.header.text[0]
    cdef uint8_t first
    while count < RUN_ROWS and listed - next >= width:
        end, others, first = next[width - 1], 0, text[at + (text[at] == c'"')]
        for cell in range(width - 1):
            others |= text[next[cell]] ^ delimiter
        if sc_unlikely(others or text[end] == delimiter):
            break
        if sc_unlikely(
            (first <= c'"') | (first == delimiter) | (sc_load16(text + at) == 0xBBEF)
            | (end - at == header_size) & (text[at] == header_start)
        ) and is_unusual_row(layout, text + at, text + end):
            break
        run.starts[count], (next - 1)[0] = at, at - 1
        for branch in range(1, branch_count):
            cell = branches[branch].name.size
            spots[branch * RUN_ROWS + count] = spot(<uint32_t>(next[cell - 1] + 1), next[cell], DELIMITED)
        at, count, next = after_line_end(run, end), count + 1, next + width
    run.at, run.count, ends.next = at, count, next


cdef void read_delimited_rows(const Layout* layout, RowRun* run, CellEnds* ends) noexcept nogil:
    cdef Py_ssize_t end, before
    while run.count < RUN_ROWS and run.at < run.limit:
        if ends.end - ends.next < layout.width:
            list_more(ends, layout, run)
        before = run.count
        read_even_rows(layout, run, ends)
        if run.count > before:
            continue
        end = run.at
        if not is_line_end(run.text[end]):
            end = end_of_odd_row(layout, run, run.at)
            if end < 0 or is_unusual_row(layout, run.text + run.at, run.text + end):
                break
            run.starts[run.count], run.count = run.at, run.count + 1
        run.at = after_line_end(run, end)
        while ends.next < ends.end and ends.next[0] < end:
            ends.next += 1
        if ends.next < ends.end and ends.next[0] == end:  # the list is right so far
            ends.next += 1
        else:
            list_from(ends, run.at)
    run.starts[run.count] = run.at
