# The columns that a scanner reads from one block of text. core/scan.py documents the methods.
#
# A column has a tag and a word for each row. A text's word has its offset in `texts` in the high 32 bits, and
# its size in the low 32. An extra column, at `rule_count`, has only tags: STRUCT if the scanner read the row,
# and FAILED if the general reader must.

cdef extern from "text.h" nogil:
    bint sc_is_utf8(const char* text, size_t size)

cdef struct ScannedColumn:
    Buffer tags, words, codes  # it has codes only if its cells were looked up at first
    int64_t default_word
    bint is_unsettled


cdef inline Py_ssize_t fill_run(CellRun out, int tag, Py_ssize_t count) noexcept nogil:
    """Gives every row this tag. Returns 0, the number of rows that are left to convert one by one."""
    memset(out.tags, tag, count)
    memset(out.words, 0, 8 * count)
    return 0


@cython.final
cdef class Scan:
    cdef Scanner scanner
    cdef HeldText held
    cdef const char* text
    # Rows up to `copied_from` are read in place. The last few are read from a copy, which has padding.
    cdef Py_ssize_t size, copied_from, copied_size, length
    cdef char* copy
    cdef ScannedColumn* columns_read
    cdef Py_ssize_t column_count
    cdef KeptCells kept
    cdef Buffer* texts  # those of `kept`
    cdef Buffer starts, spots, ends, doubted  # the last lists the rows that `settle` gives
    cdef bint is_open

    def __cinit__(self, Scanner scanner not None, HeldText held not None, Py_ssize_t lines, KeptCells kept):
        cdef Py_ssize_t number, end
        cdef Lane default
        self.scanner, self.held, self.text, self.size = scanner, held, held.text, held.size
        check_range(0, self.size, MOST_TEXT_BYTES - 1)
        end, self.copied_from = self.size, max(self.size - SC_PADDING, 0)
        while end and not is_line_end(self.text[end - 1]):
            end -= 1
        while self.copied_from and self.text[self.copied_from - 1] != c"\n":
            self.copied_from -= 1
        self.copied_size = end - self.copied_from
        self.copy = <char*>zeroed(self.copied_size + SC_PADDING)
        memcpy(self.copy, self.text + self.copied_from, self.copied_size)
        self.columns_read = <ScannedColumn*>zeroed(sizeof(ScannedColumn) * (scanner.rule_count + 1))
        self.column_count = scanner.rule_count + 1
        reserve(&self.spots, 8 * RUN_ROWS * scanner.layout.branch_count)
        reserve(&self.ends, 4 * (scanner.layout.width + SPARE_ENDS))
        self.kept = KeptCells(scanner.rule_count) if kept is None else kept
        self.texts = &self.kept.texts
        check_range(scanner.rule_count, self.kept.column_count, scanner.rule_count)
        for number in range(scanner.rule_count if kept is None and lines >= FEWEST_CODED_ROWS else 0):
            if scanner.rules[number].form == FORM_TEXT and scanner.rules[number].source:
                begin_knowing(self.kept.known + number)
        self.make_room(min(max(lines, 0), self.size // max(scanner.rule_count, 2)) + 1)
        self.room_for_text(0)
        for number in range(scanner.rule_count):
            default = scanner.rules[number].default
            self.columns_read[number].default_word = self.word_for(default)
        self.is_open = True

    def __dealloc__(self):
        cdef Py_ssize_t number
        for number in range(self.column_count):
            sc_free(self.columns_read[number].tags.data)
            sc_free(self.columns_read[number].words.data)
            sc_free(self.columns_read[number].codes.data)
        sc_free(self.columns_read)
        sc_free(self.copy)
        sc_free(self.starts.data)
        sc_free(self.spots.data)
        sc_free(self.ends.data)
        sc_free(self.doubted.data)

    def __len__(self):
        return self.length

    cdef inline uint8_t* tags_of(self, Py_ssize_t column) noexcept nogil:
        return <uint8_t*>self.columns_read[column].tags.data

    cdef inline int64_t* words_of(self, Py_ssize_t column) noexcept nogil:
        return <int64_t*>self.columns_read[column].words.data

    cdef inline uint32_t* codes_of(self, Py_ssize_t column) noexcept nogil:
        return <uint32_t*>self.columns_read[column].codes.data

    cdef int make_room(self, Py_ssize_t rows) except -1 nogil:
        cdef Py_ssize_t number
        for number in range(self.column_count):
            reserve(&self.columns_read[number].tags, rows + 1)
            if number < self.scanner.rule_count:
                reserve(&self.columns_read[number].words, 8 * rows + 8)
            if self.kept.known[number].count:
                reserve(&self.columns_read[number].codes, 4 * rows + 4)
        return reserve(&self.starts, 4 * rows + 4)

    cdef int room_for_text(self, Py_ssize_t size) except -1 nogil:
        if (self.texts.size + size) >> 31:
            out_of_memory()
        return reserve(self.texts, self.texts.size + size + 2 * SC_PADDING)

    cdef int64_t word_for(self, Lane value) except? -1:
        if value.tag != TEXT:
            return value.word if is_word(value.tag) else 0
        self.room_for_text(value.word)
        cdef char* out = self.texts.data + self.texts.size
        memcpy(out, value.text, value.word)
        return keep_text(self.texts, Cursor(out, out + value.word))

    cdef int check_open(self) except -1:
        if not self.is_open:
            raise ValueError("a settled scan takes no more rows")
        return 0

    cdef int doubt(self, int64_t row) except -1 nogil:
        if self.tags_of(self.scanner.rule_count)[row] != FAILED:
            self.tags_of(self.scanner.rule_count)[row] = FAILED
            extend(&self.doubted, &row, 8)
        return 0

    def read(self, Py_ssize_t start):
        self.check_open()
        check_range(start, self.size, self.size)
        with nogil:
            if start < self.copied_from:
                start = self.read_rows(self.text, start, self.copied_from, 0)
            if self.copied_from <= start < self.copied_from + self.copied_size:
                start -= self.copied_from
                start = self.read_rows(self.copy, start, self.copied_size, self.copied_from)
        return start

    cdef Py_ssize_t read_rows(
        self, const char* text, Py_ssize_t start, Py_ssize_t limit, Py_ssize_t base
    ) except -1 nogil:
        """`base` is the offset of `text` in the block."""
        cdef RowRun run
        cdef CellEnds ends
        cdef Py_ssize_t number, row
        run.text, run.at, run.limit, run.count = text, start, limit, RUN_ROWS
        run.spots = <uint64_t*>self.spots.data
        ends.first = <uint32_t*>self.ends.data + 1
        list_from(&ends, start)
        while run.count == RUN_ROWS:
            self.scanner.find_rows(&run, &ends)
            if run.count == 0:
                break
            self.make_room(self.length + run.count)
            memset(self.tags_of(self.scanner.rule_count) + self.length, STRUCT, run.count)
            for row in range(run.count):
                (<uint32_t*>self.starts.data)[self.length + row] = base + run.starts[row]
            for number in range(self.scanner.rule_count):
                self.convert(number, &run)
            if self.scanner.syntax != SYNTAX_DELIMITED:
                self.check_lines(&run)
            self.length += run.count
            self.kept.rows += run.count
        return base + run.at

    cdef int check_lines(self, const RowRun* run) except -1 nogil:
        cdef Py_ssize_t row
        if not sc_is_utf8(run.text + run.starts[0], run.at - run.starts[0]):
            for row in range(run.count):
                if not sc_is_utf8(run.text + run.starts[row], run.starts[row + 1] - run.starts[row]):
                    self.doubt(self.length + row)
        return 0

    cdef int convert(self, Py_ssize_t column, const RowRun* run) except -1 nogil:
        """Make one column's values for a run of rows."""
        cdef const Rule* rule = self.scanner.rules + column
        cdef KnownCells* known = self.kept.known + column
        cdef const uint64_t* spots = run.spots + rule.source * RUN_ROWS
        cdef CellRun out = CellRun(
            self.tags_of(column) + self.length, self.words_of(column) + self.length, NULL
        )
        cdef Py_ssize_t at, row, count = run.count, left = count, first_text = self.texts.size
        cdef int64_t others[RUN_ROWS + 1]
        cdef uint64_t found
        cdef bint is_delimited = self.scanner.syntax == SYNTAX_DELIMITED
        self.room_for_text(2 * (run.at - run.starts[0] + count))
        if known.count == MOST_KNOWN_CELLS or JUDGED_ROWS <= self.kept.rows < known.count * 10 // 9:
            stop_knowing(known)
        if known.count:
            out.codes = <uint32_t*>memset(self.codes_of(column) + self.length, 0, 4 * count)
        if rule.second_source and kinds_among(spots, count) == 1 << NO_SPOT:
            spots = run.spots + rule.second_source * RUN_ROWS
        cdef uint32_t kinds = 1 << DELIMITED if is_delimited else kinds_among(spots, count)
        kinds = kinds if rule.source else 1 << NO_SPOT
        if known.slots and kinds & TEXT_SPOTS:
            left = read_known_cells(known, rule, run, spots, self.texts, out, others)
        elif kinds & 1 << NUMERAL or kinds & TEXT_SPOTS and rule.takes_any_number:
            left = read_short_numbers(rule, run.text, spots, count, out.tags, out.words, others)
        elif kinds == 1 << AN_OBJECT:
            left = fill_run(out, STRUCT if rule.containers & HOLDS_OBJECT else FAILED, count)
        elif kinds == 1 << NO_SPOT and rule.default.tag == ABSENT and not rule.second_source:
            left = fill_run(out, ABSENT, count)
        else:
            for row in range(count):
                others[row] = row
        for at in range(left):
            row = others[at]
            found = spots[row] if rule.source else NO_SPOT
            if found == NO_SPOT and rule.second_source:
                found = run.spots[rule.second_source * RUN_ROWS + row]
            if found != NO_SPOT:
                out.tags[row] = value_at_spot(rule, run.text, found, self.texts, out.words + row)
            else:
                out.tags[row] = DOUBTED if rule.default.tag == FAILED else rule.default.tag
                out.words[row] = self.columns_read[column].default_word
        self.columns_read[column].is_unsettled |= memchr(out.tags, UNSETTLED, max(count, 0)) != NULL
        # Only the wanted cells of delimited text need be UTF-8, but other lines are checked whole.
        cdef Py_ssize_t added = self.texts.size - first_text
        cdef bint is_sound = not is_delimited or sc_is_utf8(self.texts.data + first_text, added)
        if not is_sound:
            stop_knowing(known)  # or a later run would take such a cell unchecked
        for row in range(count if not is_sound or memchr(out.tags, DOUBTED, max(count, 0)) else 0):
            if out.tags[row] == DOUBTED or (
                out.tags[row] in (TEXT, UNSETTLED) and not self.is_utf8_at(out.words[row])
            ):
                self.doubt(self.length + row)
        return 0

    cdef inline bint is_utf8_at(self, int64_t word) noexcept nogil:
        return is_utf8(<const uint8_t*>self.texts.data + (word >> 32), <uint32_t>word)

    def leave(self, Py_ssize_t count, Py_ssize_t start):
        cdef Py_ssize_t row
        self.check_open()
        check_range(start, self.size, self.size)
        check_range(0, count, MOST_TEXT_BYTES)
        self.make_room(self.length + count)
        memset(self.tags_of(self.scanner.rule_count) + self.length, FAILED, count)
        for row in range(self.length, self.length + count):
            self.clear(row)
            (<uint32_t*>self.starts.data)[row] = start
        self.length += count

    cdef void clear(self, Py_ssize_t row) noexcept:
        """For a row that is the general reader's. No program may meet text that is not UTF-8."""
        cdef Py_ssize_t number
        for number in range(self.scanner.rule_count):
            self.tags_of(number)[row], self.words_of(number)[row] = NONE, 0
            if self.codes_of(number):
                self.codes_of(number)[row] = 0

    def settle(self):
        cdef Py_ssize_t number, row
        cdef int64_t* doubted
        self.check_open()
        self.is_open = False
        for number in range(self.scanner.rule_count):
            if self.columns_read[number].is_unsettled:
                self.settle_column(number)
        doubted = <int64_t*>self.doubted.data
        for row in range(<Py_ssize_t>self.doubted.size // 8):
            self.clear(doubted[row])
        memset(self.texts.data + self.texts.size, 0, SC_PADDING)
        return sorted([doubted[row] for row in range(<Py_ssize_t>self.doubted.size // 8)])

    cdef int settle_column(self, Py_ssize_t column) except -1:
        """Each distinct text is converted once."""
        cdef uint8_t* tags = self.tags_of(column)
        cdef int64_t* words = self.words_of(column)
        cdef dict known = {}
        cdef Py_ssize_t row
        cdef Lane value
        convert = self.scanner.converters[column]
        for row in range(self.length):
            if tags[row] != UNSETTLED or self.tags_of(self.scanner.rule_count)[row] == FAILED:
                continue
            text = self.text_at(words[row])
            if text not in known:
                kept = []
                try:
                    value = scanned_lane(convert(text), kept)
                except (ValueError, OverflowError):
                    value = FAILED_LANE
                known[text] = value.tag, self.word_for(value)
            tags[row], words[row] = known[text]
            if tags[row] == FAILED:
                self.doubt(row)
        return 0

    cdef inline object text_at(self, int64_t word):
        return PyUnicode_DecodeUTF8(self.texts.data + (word >> 32), <uint32_t>word, NULL)

    cdef object value_at(self, Py_ssize_t column, Py_ssize_t row):
        """None, too, for what is no single value."""
        cdef int tag = self.tags_of(column)[row]
        cdef int64_t word = self.words_of(column)[row]
        return self.text_at(word) if tag == TEXT else box(tag, word) if is_word(tag) else None

    cdef int check_settled(self) except -1:
        if self.is_open:
            raise ValueError("a scan must be settled before it is used")
        return 0

    def offset(self, Py_ssize_t row):
        check_range(0, row, self.length)
        return self.size if row == self.length else (<uint32_t*>self.starts.data)[row]

    def records(self, Py_ssize_t start, Py_ssize_t stop):
        cdef Py_ssize_t row, number
        cdef list made = []
        cdef dict record
        self.check_settled()
        check_range(start, stop, self.length)
        for row in range(start, stop):
            record = None if self.tags_of(self.scanner.rule_count)[row] == FAILED else {}
            for number in range(0 if record is None else self.scanner.rule_count):
                if self.scanner.names[number] is not None and self.tags_of(number)[row] != ABSENT:
                    record[self.scanner.names[number]] = self.value_at(number, row)
            made.append(record)
        return made

    def sample(self, Py_ssize_t column, Py_ssize_t most):
        cdef Py_ssize_t row
        cdef list values = []
        self.check_settled()
        check_range(column, column + 1, self.scanner.rule_count)
        for row in range(self.length):
            if len(values) >= most:
                break
            if self.words_of(column)[row] and (value := self.value_at(column, row)):
                values.append(value)
        return values

    def columns(self, routes):
        cdef Columns columns = new_columns(len(routes), self.length, self)
        cdef Py_ssize_t step, column
        cdef ArrayView* view
        self.check_settled()
        columns.coding = self.kept
        for step in range(columns.count):
            if step == 0 or routes[step] is not None:
                column = routes[step] if step else self.scanner.rule_count
                check_range(column, column + 1, self.scanner.rule_count + (step == 0))
                view = columns.views + step
                view.form, view.length, view.tags = SCANNED, self.length, self.tags_of(column)
                view.data, view.text = <const char*>self.words_of(column), <const char**>&self.texts.data
                view.text_size, view.codes = self.texts.size, self.codes_of(column)
                view.code_count = self.kept.known[column].count
        return columns
