# A ScanPlan of core/scan.py, in the form that the loops take.

cpdef enum:  # Syntax of core/scan.py
    SYNTAX_DELIMITED, SYNTAX_JSON_LINES, SYNTAX_ACCESS_LOG, SYNTAX_LOGFMT

cdef extern from "text.h" nogil:
    size_t sc_count_line_ends(const char* text, size_t size)


def count_line_ends(text):
    cdef HeldText held = HeldText(text)
    cdef size_t count
    if held.size < 256 * LONG_LOOP:
        return sc_count_line_ends(held.text, held.size)
    with nogil:
        count = sc_count_line_ends(held.text, held.size)
    return count


cdef Lane scanned_lane(object value, list kept) except *:
    """A failed lane unless a column gives back the same value. `kept` keeps its text alive."""
    cdef Lane found = FAILED_LANE
    if type(value) is DATETIME_TYPE:
        found.tag, found.word = encoding.unbox(value)
    else:
        found.tag = unbox_key(value, &found.word, &found.text)
        kept.append(value)
    is_too_long = found.tag == TEXT and found.word >= MOST_TEXT_BYTES
    return found if is_item(found.tag) and not is_too_long else FAILED_LANE


@cython.final
cdef class Scanner:
    cdef int syntax
    cdef Layout layout
    cdef Rule* rules
    cdef Py_ssize_t rule_count
    cdef tuple names, converters
    cdef list kept  # the objects that the structs point into
    cdef Buffer branches, branch_of_cell, words

    def __cinit__(self, plan):
        cdef Py_ssize_t number
        rules = tuple(plan.rules)
        self.syntax, self.rule_count, self.kept = plan.syntax, len(rules), []
        self.names = tuple([rule.name for rule in rules])
        self.converters = tuple([rule.convert for rule in rules])
        self.layout.width = LOG_AGENT + 1 if self.syntax == SYNTAX_ACCESS_LOG else plan.width
        self.layout.delimiter, self.layout.header = ord(plan.delimiter), self.word_of(plan.header, NONE)
        if not 0 < self.layout.delimiter < 128 or plan.delimiter in '"\r\n ':
            raise ValueError(f"{plan.delimiter!r} cannot be a delimiter")
        numbers = self.number_branches([path for rule in rules for path in rule.sources])
        listed = [self.words_of(rule) for rule in rules]
        reserve(&self.words, sizeof(Word) * sum(map(len, listed)) + 1)  # so that no word moves
        self.rules = <Rule*>zeroed(sizeof(Rule) * self.rule_count + 1)
        for number, rule in enumerate(rules):
            sources = [numbers[path] for path in rule.sources] + [0, 0]
            self.rules[number].source, self.rules[number].second_source = sources[:2]
            self.set_rule(self.rules + number, rule, listed[number])

    def __dealloc__(self):
        sc_free(self.rules)
        sc_free(self.branches.data)
        sc_free(self.branch_of_cell.data)
        sc_free(self.words.data)

    cdef Word word_of(self, object text, int tag) except *:
        """Zeros follow it, so eight bytes can be loaded from its start."""
        cdef bytes encoded = text if type(text) is bytes else text.encode(errors="surrogatepass")
        cdef bytes padded = encoded + bytes(8)
        self.kept.append(padded)
        return Word(PyBytes_AS_STRING(padded), len(encoded), tag)

    cdef list words_of(self, object rule):
        lists = (rule.alarming, DOUBTED), (rule.doubtful, UNSETTLED), (rule.nulls, NONE)
        return [(word, tag) for words, tag in lists for word in words]

    cdef dict number_branches(self, list paths):
        cdef dict numbers = {(): 0}
        cdef Py_ssize_t length, width = self.layout.width
        for path in paths:
            for length in range(1, len(path) + 1):
                numbers.setdefault(path[:length], len(numbers))
        check_range(self.syntax == SYNTAX_DELIMITED, width, MOST_TEXT_BYTES)
        self.layout.branch_count = len(numbers)
        self.branches.data = <char*>zeroed(sizeof(Branch) * self.layout.branch_count)
        self.branch_of_cell.data = <char*>zeroed(sizeof(int) * (width + 1))
        cdef Branch* branches = <Branch*>self.branches.data
        cdef int* branch_of_cell = <int*>self.branch_of_cell.data
        cdef int number, parent
        for path, number in list(numbers.items())[1:]:
            key, parent = path[len(path) - 1], numbers[path[:len(path) - 1]]
            branches[number].name = self.word_of(key, NONE) if isinstance(key, str) else Word(NULL, key, NONE)
            branches[number].next_sibling, branches[parent].first_child = branches[parent].first_child, number
            if self.syntax == SYNTAX_DELIMITED or self.syntax == SYNTAX_ACCESS_LOG:
                check_range(key, key + 1, width)
                branch_of_cell[<Py_ssize_t>key] = number
        self.layout.branches, self.layout.branch_of_cell = branches, branch_of_cell
        return numbers

    cdef int set_rule(self, Rule* rule, object given, list words) except -1:
        cdef Word word
        rule.form, rule.containers, rule.keeps_spaces = given.form, given.containers, given.keeps_spaces
        rule.as_float, rule.is_utc, rule.ends_in_zero = given.as_float, given.is_utc, given.ends_in_zero
        rule.mark = ord(given.decimal_mark or "\0")
        rule.usual_decimals = -1 if given.usual_decimals is None else given.usual_decimals
        rule.currency = self.word_of(given.currency, NONE)
        rule.time_format = self.word_of(given.time_format, NONE)
        rule.usual_time = self.word_of(given.usual_time, NONE)
        has_default = given.default is not scans.NO_DEFAULT
        rule.default = scanned_lane(given.default, self.kept) if has_default else lane(ABSENT, 0)
        rule.takes_any_number = rule.form in (FORM_NUMBER, FORM_EPOCH_OR_ISO) and rule.usual_decimals < 0
        rule.takes_any_number &= not given.usual_time
        rule.words, rule.word_count = <const Word*>(self.words.data + self.words.size), len(words)
        for text, tag in words:
            word = self.word_of(text, tag)
            rule.word_sizes[<uint8_t>word.text[0]] |= 1ULL << (word.size & 63)
            rule.takes_any_number &= word.size == 0 or not is_digit(word.text[word.size - 1])
            extend(&self.words, &word, sizeof(Word))
        return 0

    cdef void find_rows(self, RowRun* run, CellEnds* ends) noexcept nogil:
        cdef const char* text
        run.count = 0
        if self.syntax == SYNTAX_DELIMITED:  # each row sets all its spots
            read_delimited_rows(&self.layout, run, ends)
            return
        memset(run.spots, 0, 8 * RUN_ROWS * self.layout.branch_count)
        while begins_row(run):
            text = run.text + run.at
            if self.syntax == SYNTAX_JSON_LINES:
                text = after_json_line(&self.layout, run, text)
            elif self.syntax == SYNTAX_ACCESS_LOG:
                text = after_access_line(&self.layout, run, text)
            else:
                text = after_logfmt_line(&self.layout, run, text)
            if text == NULL or not is_line_end(text[0]):
                return
            run.at, run.count = text + 1 - run.text, run.count + 1

    def open(self, text, Py_ssize_t lines, Scan earlier=None):
        is_own = earlier is not None and earlier.scanner is self
        goes_on = is_own and earlier.kept.texts.size < MOST_KEPT_BYTES
        return Scan(self, HeldText(text), lines, earlier.kept if goes_on else None)


def new_scanner(plan):
    return Scanner(plan)
