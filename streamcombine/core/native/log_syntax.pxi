# Lines of logs in the terms of row_syntax.pxi. connectors/files/logs/formats.py specifies them.

cdef enum:  # the cells of a line of an access log
    LOG_HOST, LOG_USER, LOG_TIME, LOG_METHOD, LOG_PATH, LOG_PROTOCOL, LOG_STATUS, LOG_BYTES
    LOG_REFERER, LOG_AGENT


cdef inline void note_cell(
    const Layout* layout, RowRun* run, int cell, const char* start, const char* end
) noexcept nogil:
    cdef Py_ssize_t place = layout.branch_of_cell[cell] * RUN_ROWS + run.count
    run.spots[place] = spot(start - run.text, end - run.text, EXACT)


cdef inline const char* log_cell(
    const Layout* layout, RowRun* run, const char* text, int cell, char highest, const char* following
) noexcept nogil:
    """Notes the text up to the next stop. Gives what comes after `following`, if that stands there."""
    if text == NULL:
        return NULL
    cdef const char* end = sc_next_stop(text, highest)
    cdef Py_ssize_t size = strlen(following)
    if cell >= 0:
        note_cell(layout, run, cell, text, end)
    if end == text and highest != LAST_CONTROL:  # only a quoted cell may be empty
        return NULL
    return end + size if memcmp(end, following, size) == 0 else NULL


cdef const char* after_access_line(const Layout* layout, RowRun* run, const char* text) noexcept nogil:
    cdef const char* start
    if <uint8_t>text[0] >= 0x80:  # it may be a byte-order mark
        return NULL
    text = log_cell(layout, run, text, LOG_HOST, c" ", b" ")
    text = log_cell(layout, run, text, -1, c" ", b" ")
    start = log_cell(layout, run, text, LOG_USER, c" ", b" [")
    if start == NULL:
        return NULL
    text = sc_next_stop(start, LAST_CONTROL)
    if text - start < 3 or memcmp(text - 2, b'] "', 3) != 0:
        return NULL
    if memchr(start, c"]", text - 2 - start) or memchr(start, c"[", text - 2 - start):
        return NULL
    note_cell(layout, run, LOG_TIME, start, text - 2)
    text = log_cell(layout, run, text + 1, LOG_METHOD, c" ", b" ")
    text = log_cell(layout, run, text, LOG_PATH, c" ", b" HTTP/")
    start = log_cell(layout, run, text - 5 if text else NULL, LOG_PROTOCOL, c" ", b'" ')
    if start == NULL or after_digits(start) != start + 3 or start[3] != c" ":
        return NULL
    start = log_cell(layout, run, start, LOG_STATUS, c" ", b" ")
    text = log_cell(layout, run, start, LOG_BYTES, c" ", b"")
    if text == NULL or text != (start + 1 if start[0] == c"-" else after_digits(start)):
        return NULL
    if is_line_end(text[0]):
        return text
    text = text + 2 if memcmp(text, b' "', 2) == 0 else NULL
    text = log_cell(layout, run, text, LOG_REFERER, LAST_CONTROL, b'" "')
    text = log_cell(layout, run, text, LOG_AGENT, LAST_CONTROL, b'"')
    if text and text[0] == c" ":  # further fields, which many servers add
        while <uint8_t>text[0] > LAST_CONTROL:
            text = sc_next_stop(text + 1, LAST_CONTROL)
    return text


cdef const char* after_logfmt_line(const Layout* layout, RowRun* run, const char* text) noexcept nogil:
    cdef const char* start
    cdef const char* end
    cdef bint has_pair = False
    cdef int branch, kind
    if <uint8_t>text[0] >= 0x80:
        return NULL
    while not is_line_end((text := after_blanks(text))[0]):
        start = text
        while <uint8_t>text[0] > c" " and text[0] != c"=" and text[0] != c'"':
            text += 1
        branch = child_named(layout.branches, 0, start, text - start)
        if text == start or text[0] != c"=" and branch:
            return NULL
        if text[0] == c"=":
            start, kind, has_pair = text + 1, EXACT, True
            if start[0] == c'"':
                start += 1
                end = string_end(start, &kind)
                if end == NULL:
                    return NULL
                text = end + 1
            else:
                text = end = sc_next_stop(start, c" ")
            run.spots[branch * RUN_ROWS + run.count] = spot(start - run.text, end - run.text, kind)
        if not (is_blank(text[0]) or is_line_end(text[0])):
            return NULL
    return text if has_pair else NULL
